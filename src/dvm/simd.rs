//! Tight loops over whole columns, each compiled twice: portably, and for AVX2 if the CPU has it.

macro_rules! kernels {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $ty:ty),*) -> $output:ty $body:block)*) => {$(
        $(#[$doc])*
        pub fn $name($($argument: $ty),*) -> $output {
            #[inline(always)]
            fn portable($($argument: $ty),*) -> $output $body

            #[cfg(target_arch = "x86_64")]
            if std::arch::is_x86_feature_detected!("avx2") {
                #[target_feature(enable = "avx2")]
                fn avx2($($argument: $ty),*) -> $output {
                    portable($($argument),*)
                }
                // SAFETY: the CPU has the one feature that the function needs.
                return unsafe { avx2($($argument),*) };
            }
            portable($($argument),*)
        }
    )*};
}

kernels! {
    fn widen(values: &[i32]) -> Vec<i64> {
        let mut wide = vec![0; values.len()];
        wide.iter_mut().zip(values).for_each(|(wide, value)| *wide = i64::from(*value));
        wide
    }

    /// The least and the greatest value.
    fn bounds(values: &[i64]) -> (i64, i64) {
        values.iter().fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(*value), high.max(*value)))
    }

    /// The sum of the weights of one group's rows.
    fn count(weights: &[i64], groups: &[u32], group: u32) -> i64 {
        let rows = weights.iter().zip(groups);
        rows.fold(0, |sum, (weight, its_group)| sum.wrapping_add(weight & -i64::from(*its_group == group)))
    }

    /// The weighted sum of one group's values, which the caller knows not to overflow.
    fn sum(values: &[i64], weights: &[i64], groups: &[u32], group: u32) -> i64 {
        let rows = values.iter().zip(weights).zip(groups);
        rows.fold(0, |sum, ((value, weight), its_group)| sum.wrapping_add(value.wrapping_mul(*weight) & -i64::from(*its_group == group)))
    }
}

/// The greatest absolute value.
pub fn magnitude(values: &[i64]) -> u64 {
    let (low, high) = bounds(values);
    if values.is_empty() { 0 } else { low.unsigned_abs().max(high.unsigned_abs()) }
}

#[cfg(test)]
mod tests;
