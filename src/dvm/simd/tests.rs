use super::*;
use crate::batch::testing::{integers, seeded};
use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn widening_keeps_each_value(values in vec(any::<i32>(), 0..100)) {
        prop_assert_eq!(widen(&values), Vec::from_iter(values.into_iter().map(i64::from)));
    }

    #[test]
    fn bounds_are_the_extreme_values(values in vec(integers(64), 0..100)) {
        prop_assert_eq!(magnitude(&values), values.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0));
        if let (Some(low), Some(high)) = (values.iter().min(), values.iter().max()) {
            prop_assert_eq!(bounds(&values), (*low, *high));
        }
    }

    #[test]
    fn counts_and_sums_take_one_group(rows in vec((integers(48), -3..4i64, 0..3u32), 0..100), group in 0..4u32) {
        let (values, weights, groups): (Vec<_>, Vec<_>, Vec<_>) = rows.iter().copied().collect();
        let members = rows.iter().filter(|row| row.2 == group);
        prop_assert_eq!(count(&weights, &groups, group), members.clone().map(|row| row.1).sum::<i64>());
        prop_assert_eq!(sum(&values, &weights, &groups, group), members.map(|row| row.0 * row.1).sum::<i64>());
    }
}
