//! The changes of groups, as sorted rows of a key and an encoded group.
//!
//! Sorting brings together those that were flushed at different times, or spelt differently.

use crate::batch::sorted::{Item, Place, SortedRows};
use crate::batch::{Value, Values};
use crate::dvm::accumulators::{Accumulators, Group};
use crate::dvm::evaluate::{Comparator, compare_keys};
use crate::error::OrRaise;

/// Visits each key once, with the sum of its changes.
pub fn each_group(
    changes: &SortedRows,
    accumulators: &Accumulators,
    order: &[Comparator],
    mut visit: impl FnMut(&[Value], Group, Place),
) {
    changes.places(|items| match items {
        [only] if only.weight == 1 => {
            let (key, group) = decode(only);
            visit(&key, group, only.place);
        }
        _ => sum_by_key(items, accumulators, order)
            .into_iter()
            .for_each(|(key, group)| visit(&key, group, items[0].place)),
    });
}

fn decode<'a>(item: &Item<'a>) -> (Values<'a>, Group) {
    let mut key: Values = item.values().collect();
    let group = Group::decode(key.pop().as_ref().and_then(Value::bytes).unwrap_or_default()).or_raise();
    (key, group)
}

/// Adds up the changes of one place whose keys are equal.
fn sum_by_key<'a>(items: &[Item<'a>], accumulators: &Accumulators, order: &[Comparator]) -> Vec<(Values<'a>, Group)> {
    let mut changes: Vec<_> = items.iter().flat_map(|item| (0..item.weight).map(|_| decode(item))).collect();
    changes.sort_by(|(a, _), (b, _)| compare_keys(order, a, b));
    changes.dedup_by(|(key, group), (kept_key, kept)| {
        let same = compare_keys(order, key, kept_key).is_eq();
        if same {
            accumulators.merge(kept, std::mem::replace(group, accumulators.empty())).or_raise();
        }
        same
    });
    changes
}
