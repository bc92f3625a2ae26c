use super::*;
use crate::batch::testing::{batch_of, kinds, rows, seeded};
use crate::batch::{Kind, Row, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use std::collections::BTreeMap;

/// Checks that a number stands for one key. Returns how many numbers and keys there are.
fn group(kinds: &[Kind], pages: &[Vec<(Row, i64)>]) -> (usize, usize) {
    let (mut grouping, mut keys) = (Grouping::new(kinds.len()), BTreeMap::new());
    for rows in pages {
        let batch = batch_of(kinds, rows);
        let groups = grouping.groups(&Vec::from_iter(&batch.columns), rows.len());
        assert_eq!(groups.len(), rows.len());
        for (group, (row, _)) in groups.into_iter().zip(rows) {
            assert!((group as usize) < grouping.count());
            assert_eq!(*keys.entry(group).or_insert(row), row);
        }
    }
    (keys.len(), std::collections::BTreeSet::from_iter(keys.values()).len())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn rows_share_a_number_when_they_share_a_key(
        (kinds, pages) in vec(kinds(), 0..4).prop_flat_map(|kinds| (Just(kinds.clone()), vec(rows(kinds, 100), 1..4))),
    ) {
        let (numbers, keys) = group(&kinds, &pages);
        // A numeric has two forms, and a number for each.
        let numerics = kinds.iter().filter(|kind| **kind == Kind::Numeric).count();
        prop_assert!(numbers <= keys << numerics);
    }
}

#[test]
fn words_at_the_ends_of_the_direct_table_are_distinct() {
    let half = DIRECT as i64 / 2;
    for first in [0, i64::MIN, i64::MAX] {
        let steps = [0].into_iter().chain(-half - 40..-half + 40).chain(half - 40..half + 40);
        let page = Vec::from_iter(steps.map(|step| (vec![Value::Word(first.wrapping_add(step))], 1)));
        assert_eq!(group(&[Kind::Wide], &[page.clone(), page]), (161, 161));
    }
}
