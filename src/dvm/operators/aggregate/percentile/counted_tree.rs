//! The values of one group in order, as a B-tree that counts them, so that the nth is a few pages away.
//!
//! A page that outgrows its size is split, and one that is empty goes. None is ever merged.

use crate::batch::Value;
use crate::dvm::evaluate::Comparator;
use serde::{Deserialize, Serialize};

/// A state's row of this size is still stored as it is, and not compressed.
const PAGE_BYTES: usize = 1500;
/// What an entry takes beside the bytes of its value, at most as a rule.
const ENTRY_BYTES: usize = 14;
/// However long its values are, a page holds this many.
const LEAST_ENTRIES: usize = 4;

/// Which page of its tree.
pub type PageId = i64;

/// No other page has this id.
pub const ROOT: PageId = 0;

/// In a leaf, a value and its copies. Above, a child, how many values are under it, and a bound that
/// none of those precedes. The bound of a page's first child is not used.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    value: Value<'static>,
    count: i64,
    child: Option<PageId>,
}

/// A node of the tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    entries: Vec<Entry>,
    /// In the root, the last id that was given out.
    last_id: PageId,
}

/// Where the pages other than the root are kept.
pub trait Pages {
    fn read(&mut self, id: PageId) -> Page;
    /// Replaces or removes a page that has been read, or adds one.
    fn write(&mut self, id: PageId, page: Option<&Page>);
}

impl Page {
    pub fn count(&self) -> i64 {
        self.entries.iter().map(|entry| entry.count).sum()
    }

    /// The value that so many others precede, if there is one.
    pub fn nth(&self, mut before: i64, pages: &mut dyn Pages) -> Option<Value<'static>> {
        for entry in &self.entries {
            if before < entry.count {
                return entry
                    .child
                    .map_or_else(|| Some(entry.value.clone()), |child| pages.read(child).nth(before, pages));
            }
            before -= entry.count;
        }
        None
    }

    /// Adds weighted values to the tree whose root this is. It reads no page that it has written.
    ///
    /// `order` tells apart all values that are not identical. A count may be negative for a while.
    pub fn add(&mut self, mut changes: Vec<(Value<'static>, i64)>, order: &Comparator, pages: &mut dyn Pages) {
        changes.sort_by(|(a, _), (b, _)| order(a, b));
        let mut editor = Editor { order, pages, last_id: self.last_id };
        self.entries = editor.changed(std::mem::take(&mut self.entries), &changes);
        while parts(&self.entries) > 1 {
            self.entries = editor.store(std::mem::take(&mut self.entries), None);
        }
        self.last_id = editor.last_id;
    }
}

/// The pages that the entries need.
fn parts(entries: &[Entry]) -> usize {
    let bytes: usize = entries.iter().map(|entry| ENTRY_BYTES + entry.value.bytes().map_or(0, <[u8]>::len)).sum();
    bytes.div_ceil(PAGE_BYTES).min(entries.len().div_ceil(LEAST_ENTRIES))
}

struct Editor<'a> {
    order: &'a Comparator,
    pages: &'a mut dyn Pages,
    last_id: PageId,
}

impl Editor<'_> {
    fn changed(&mut self, entries: Vec<Entry>, mut changes: &[(Value<'static>, i64)]) -> Vec<Entry> {
        if entries.first().is_none_or(|entry| entry.child.is_none()) {
            return self.changed_leaf(entries, changes);
        }
        let mut changed = Vec::with_capacity(entries.len());
        for (position, entry) in entries.iter().enumerate() {
            let end = |next: &Entry| changes.partition_point(|(value, _)| (self.order)(value, &next.value).is_lt());
            let own;
            (own, changes) = changes.split_at(entries.get(position + 1).map_or(changes.len(), end));
            match entry.child.filter(|_| !own.is_empty()) {
                Some(child) => {
                    let below = self.pages.read(child).entries;
                    let below = self.changed(below, own);
                    changed.extend(self.store(below, Some(entry)));
                }
                None => changed.push(entry.clone()),
            }
        }
        changed
    }

    fn changed_leaf(&self, mut entries: Vec<Entry>, changes: &[(Value<'static>, i64)]) -> Vec<Entry> {
        entries.extend(changes.iter().map(|(value, count)| Entry { value: value.clone(), count: *count, child: None }));
        entries.sort_by(|a, b| (self.order)(&a.value, &b.value));
        entries.dedup_by(|next, kept| {
            let is_same = next.value == kept.value;
            kept.count += if is_same { next.count } else { 0 };
            is_same
        });
        entries.retain(|entry| entry.count != 0);
        entries
    }

    /// Writes the entries to as many pages as they need, of which the first is that of `old`. Returns
    /// the entries for those pages.
    fn store(&mut self, entries: Vec<Entry>, mut old: Option<&Entry>) -> Vec<Entry> {
        let size = entries.len().div_ceil(parts(&entries).max(1)).max(1);
        let mut stored = Vec::new();
        for entries in entries.chunks(size) {
            let (page, old) = (Page { entries: entries.to_vec(), last_id: ROOT }, old.take());
            let id = old.and_then(|old| old.child).unwrap_or_else(|| {
                self.last_id += 1;
                self.last_id
            });
            self.pages.write(id, Some(&page));
            stored.push(Entry {
                value: old.unwrap_or(&entries[0]).value.clone(),
                count: page.count(),
                child: Some(id),
            });
        }
        if let Some(emptied) = old.and_then(|old| old.child) {
            self.pages.write(emptied, None);
        }
        stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::collections::BTreeMap;
    use std::rc::Rc;

    impl Pages for BTreeMap<PageId, Page> {
        fn read(&mut self, id: PageId) -> Page {
            self[&id].clone()
        }

        fn write(&mut self, id: PageId, page: Option<&Page>) {
            self.remove(&id);
            self.extend(page.map(|page| (id, page.clone())));
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        /// Values are long, so that a few hundred make a tree of several levels.
        #[test]
        fn it_is_a_sorted_list(steps in vec((vec(0..250u8, 0..200), 0..250u8, 0..250u8), 1..8)) {
            let order: Comparator = Rc::new(|a, b| a.cmp(b));
            let (mut root, mut pages, mut list) = (Page::default(), BTreeMap::new(), Vec::new());
            let value = |byte: u8| Value::from(vec![byte; 300]);
            for (added, low, high) in steps {
                let removed = Vec::from_iter(list.extract_if(.., |byte| (low..high).contains(byte)));
                let changes = removed.iter().map(|byte| (value(*byte), -1)).chain(added.iter().map(|byte| (value(*byte), 1)));
                root.add(changes.collect(), &order, &mut pages);
                list.extend(added);
                list.sort();
                let found = Vec::from_iter((0..).map_while(|before| root.nth(before, &mut pages)));
                prop_assert_eq!(found, Vec::from_iter(list.iter().copied().map(value)));
                prop_assert!(pages.values().chain([&root]).all(|page| page.entries.len() <= 5));
            }
            root.add(list.into_iter().map(|byte| (value(byte), -1)).collect(), &order, &mut pages);
            prop_assert!(pages.is_empty() && root.entries.is_empty());
        }
    }
}
