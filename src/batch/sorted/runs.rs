//! Sorted runs in a temporary file, and their merging.
//!
//! A merge holds one block of each run, and a block holds at least one row. So where the rows are large or
//! the runs many, only as many are merged at a time as fit the budget, and then those in turn.

use super::{BlockFile, HEADER_BYTES, Item, Place, Workspace};
use crate::batch::memory;
use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

const BLOCK_BYTES: usize = 16 << 10;

struct Run {
    blocks: Range<usize>,
    largest_block: usize,
}

/// Writes sorted items to a file, in blocks that never part the rows of a place.
pub struct Runs {
    workspace: Workspace,
    pub file: Box<dyn BlockFile>,
    /// The first word of the place that each block begins with.
    pub block_starts: Vec<i64>,
    pub count: u64,
    ended: Vec<Run>,
    block: Vec<u8>,
    largest_block: usize,
    last: Place,
}

impl Runs {
    pub fn new(workspace: Workspace) -> Self {
        let (block_starts, ended, block) = Default::default();
        Self {
            workspace,
            file: (workspace.new_file)(),
            block_starts,
            count: 0,
            ended,
            block,
            largest_block: 0,
            last: (0, 0),
        }
    }

    pub fn push(&mut self, item: Item) {
        if self.block.len() >= BLOCK_BYTES && item.place != self.last {
            self.end_block();
        }
        if self.block.is_empty() {
            self.block_starts.push(item.place.0);
        }
        (self.last, self.count) = (item.place, self.count + 1);
        item.write(&mut self.block);
    }

    fn end_block(&mut self) {
        (self.workspace.check_for_interrupts)();
        if !self.block.is_empty() {
            self.file.append(&self.block);
            self.largest_block = self.largest_block.max(self.block.len());
            self.block.clear();
        }
    }

    pub fn end_run(&mut self) {
        self.end_block();
        self.block.shrink_to(2 * BLOCK_BYTES);
        let blocks = self.ended.last().map_or(0, |run| run.blocks.end)..self.file.blocks();
        self.ended.push(Run { blocks, largest_block: std::mem::take(&mut self.largest_block) });
    }

    /// The same rows as one run, with those that are identical added up.
    pub fn merged(mut self) -> Self {
        while self.ended.len() > 1 {
            let (mut merged, mut rest) = (Self::new(self.workspace), &self.ended[..]);
            while !rest.is_empty() {
                let mut bytes = 0;
                let fitting =
                    rest.iter().take_while(|run| (bytes += run.largest_block, bytes <= self.workspace.budget).1);
                let group;
                (group, rest) = rest.split_at(fitting.count().max(2).min(rest.len()));
                merged.add_merged(&*self.file, group);
            }
            self = merged;
        }
        self
    }

    fn add_merged(&mut self, file: &dyn BlockFile, runs: &[Run]) {
        let readers = runs.iter().map(|run| RunReader { block: Vec::new(), offset: 0, rest: run.blocks.clone() });
        let mut heap: BinaryHeap<_> = readers.filter_map(|mut run| run.fill(file).then_some(Reverse(run))).collect();
        let mut image = Vec::new();
        while let Some(Reverse(least)) = heap.peek() {
            let (place, mut weight) = (least.item().place, 0);
            image.clear();
            memory::append(&mut image, least.item().image);
            while let Some(mut top) =
                heap.peek_mut().filter(|top| top.0.item().place == place && top.0.item().image == image)
            {
                weight += top.0.item().weight;
                top.0.offset += HEADER_BYTES + image.len();
                if !top.0.fill(file) {
                    PeekMut::pop(top);
                }
            }
            (self.workspace.check_for_interrupts)();
            if weight != 0 {
                self.push(Item { place, image: &image, weight });
            }
        }
        self.end_run();
    }
}

/// A run, on its next item.
struct RunReader {
    block: Vec<u8>,
    offset: usize,
    rest: Range<usize>,
}

impl RunReader {
    fn item(&self) -> Item<'_> {
        Item::read(&mut &self.block[self.offset..]).expect("the reader is on an item")
    }

    /// Reads the next block if this one is done. Returns whether there is an item.
    fn fill(&mut self, file: &dyn BlockFile) -> bool {
        self.offset < self.block.len() || {
            self.offset = 0;
            self.rest.next().map(|block| file.read(block, &mut self.block)).is_some()
        }
    }
}

impl Ord for RunReader {
    fn cmp(&self, other: &Self) -> Ordering {
        self.item().cmp(&other.item())
    }
}

impl PartialOrd for RunReader {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RunReader {
    fn eq(&self, other: &Self) -> bool {
        self.item() == other.item()
    }
}

impl Eq for RunReader {}
