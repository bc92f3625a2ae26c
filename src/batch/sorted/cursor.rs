//! Reads sorted rows one at a time, at the reader's pace.

use super::{Item, SortedRows};
use std::rc::Rc;

/// Gives each row as often as its weight says, and so no row whose weight is negative.
pub struct RowCursor {
    rows: Rc<SortedRows>,
    /// The first word of the places that are wanted, unless all are.
    only: Option<i64>,
    /// Of the next row in memory, or of the next block of the file.
    next: usize,
    block: Vec<u8>,
    /// Where in the block the current row is, and the one after it.
    offsets: (usize, usize),
    copies_left: i64,
}

impl RowCursor {
    pub fn new(rows: Rc<SortedRows>, only: Option<i64>) -> Self {
        let least = only.unwrap_or(i64::MIN);
        let next = match rows.is_in_memory() {
            true => rows.memory.entries.partition_point(|entry| entry.first < least),
            false => rows.block_starts.partition_point(|start| *start < least).saturating_sub(1),
        };
        Self { rows, only, next, block: Vec::new(), offsets: (0, 0), copies_left: 0 }
    }

    fn current(&self) -> Item<'_> {
        match self.rows.is_in_memory() {
            true => self.rows.item(self.next - 1),
            false => Item::read(&mut &self.block[self.offsets.0..]).expect("the cursor is on a row"),
        }
    }

    /// Goes on to the next distinct row.
    fn step(&mut self) -> Option<()> {
        let Some(file) = &self.rows.file else {
            return (self.next < self.rows.memory.entries.len()).then(|| self.next += 1);
        };
        if self.offsets.1 == self.block.len() {
            (self.next < file.blocks()).then(|| file.read(self.next, &mut self.block))?;
            (self.next, self.offsets.1) = (self.next + 1, 0);
        }
        let mut rest = &self.block[self.offsets.1..];
        Item::read(&mut rest)?;
        self.offsets = (self.offsets.1, self.block.len() - rest.len());
        Some(())
    }

    pub fn advance(&mut self) -> Option<Item<'_>> {
        while self.copies_left <= 0 {
            self.step()?;
            let Item { place, weight, .. } = self.current();
            match self.only {
                Some(only) if place.0 > only => return None,
                Some(only) if place.0 < only => {}
                _ => self.copies_left = weight,
            }
        }
        self.copies_left -= 1;
        Some(self.current())
    }
}
