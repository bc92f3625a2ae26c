//! Compares two results as multisets.

use std::collections::BTreeMap;

use postgres::types::Type;

use crate::{Row, Session, SqlError};

impl Session {
    /// How `table` differs from `query` run afresh, or `None` when they agree. Numbers count as
    /// values (1.0 is 1.00), and floats may differ as a reordered sum would.
    pub fn try_difference(&self, table: &str, query: &str) -> Result<Option<String>, SqlError> {
        let mut unmatched = self.unmatched(table, query)?;
        if !unmatched.is_empty() {
            let types: Vec<_> = self.try_describe(query)?.into_iter().map(|c| c.1).collect();
            unmatched = unmatched.by_value(&types);
        }
        Ok(unmatched.describe())
    }

    /// Like `try_difference`, but every value must have the same text.
    pub fn try_exact_difference(&self, table: &str, query: &str) -> Result<Option<String>, SqlError> {
        Ok(self.unmatched(table, query)?.describe())
    }

    fn unmatched(&self, table: &str, query: &str) -> Result<Unmatched, SqlError> {
        let stored = self.try_run(&format!("TABLE {table}"))?;
        Ok(Unmatched::between(stored, self.try_run(query)?))
    }
}

#[derive(Default)]
struct Unmatched {
    extra: Vec<Row>,
    missing: Vec<Row>,
}

impl Unmatched {
    fn between(stored: Vec<Row>, wanted: Vec<Row>) -> Self {
        let mut weights = BTreeMap::<Row, isize>::new();
        for (rows, weight) in [(stored, 1), (wanted, -1)] {
            for row in rows {
                *weights.entry(row).or_default() += weight;
            }
        }
        let mut unmatched = Self::default();
        for (row, weight) in weights {
            let side = match weight {
                1.. => &mut unmatched.extra,
                _ => &mut unmatched.missing,
            };
            side.extend(std::iter::repeat_n(row, weight.unsigned_abs()));
        }
        unmatched
    }

    fn is_empty(&self) -> bool {
        self.extra.is_empty() && self.missing.is_empty()
    }

    /// Cancels the pairs of rows that differ only in trailing zeros or float rounding.
    fn by_value(mut self, types: &[Type]) -> Self {
        for row in self.extra.iter_mut().chain(&mut self.missing) {
            for (value, kind) in row.iter_mut().zip(types) {
                if let Some(text) = value.as_mut().filter(|_| *kind == Type::NUMERIC)
                    && text.contains('.')
                {
                    text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
                }
            }
        }
        let mut rest = Self::between(self.extra, self.missing);
        if types.iter().any(|kind| tolerance(kind).is_some()) {
            rest.extra.retain(|row| {
                let twin = rest.missing.iter().position(|m| close(row, m, types));
                twin.map(|index| rest.missing.swap_remove(index)).is_none()
            });
        }
        rest
    }

    fn describe(&self) -> Option<String> {
        let sample = |rows: &[Row], what| {
            let shown = rows.iter().take(3).map(|row| {
                let values: Vec<_> = row.iter().map(|v| v.as_deref().unwrap_or("NULL")).collect();
                format!(" ({:.200})", values.join(", "))
            });
            format!("{} {what}{}", rows.len(), shown.collect::<String>())
        };
        let (missing, extra) = (sample(&self.missing, "missing"), sample(&self.extra, "extra"));
        (!self.is_empty()).then(|| format!("{missing}; {extra}"))
    }
}

fn tolerance(kind: &Type) -> Option<f64> {
    match *kind {
        Type::FLOAT4 => Some(1e-4),
        Type::FLOAT8 => Some(1e-9),
        _ => None,
    }
}

fn close(a: &Row, b: &Row, types: &[Type]) -> bool {
    let finite = |value: &Option<String>| {
        let number = value.as_ref()?.parse::<f64>().ok();
        number.filter(|number| number.is_finite())
    };
    let same = |((a, b), kind)| match (finite(a), finite(b), tolerance(kind)) {
        (Some(x), Some(y), Some(relative)) => (x - y).abs() <= (relative * x.abs().max(y.abs())).max(1e-9),
        _ => a == b,
    };
    a.len() == b.len() && a.iter().zip(b).zip(types).all(same)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agree(kind: Type, stored: &[&str], wanted: &[&str]) -> bool {
        let rows = |texts: &[&str]| texts.iter().map(|t| vec![Some(t.to_string())]).collect();
        let unmatched = Unmatched::between(rows(stored), rows(wanted));
        unmatched.by_value(&[kind]).is_empty()
    }

    #[test]
    fn copies_count_and_order_does_not() {
        assert!(agree(Type::TEXT, &["a", "b"], &["b", "a"]));
        assert!(!agree(Type::TEXT, &["a", "a", "b"], &["a", "b", "b"]));
    }

    #[test]
    fn only_numbers_are_compared_by_value() {
        assert!(agree(Type::NUMERIC, &["10.00"], &["10"]));
        assert!(!agree(Type::NUMERIC, &["10"], &["1"]));
        assert!(!agree(Type::TEXT, &["1.0"], &["1.00"]));
        assert!(agree(Type::FLOAT8, &["0.30000000000000004"], &["0.3"]));
        assert!(!agree(Type::FLOAT8, &["0.3001"], &["0.3"]));
        assert!(!agree(Type::FLOAT8, &["Infinity"], &["1"]));
    }
}
