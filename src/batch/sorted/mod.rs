//! Weighted rows, sorted and consolidated within a memory budget.

mod cursor;
mod runs;

pub use cursor::RowCursor;

use super::memory;
use super::value::{Image, Value};
use runs::Runs;
use std::hash::BuildHasher;

/// A temporary file of blocks, which are written once and then read by any number of readers.
pub trait BlockFile {
    fn blocks(&self) -> usize;
    fn append(&mut self, block: &[u8]);
    fn read(&self, block: usize, into: &mut Vec<u8>);
}

/// What a sort may use.
#[derive(Clone, Copy)]
pub struct Workspace {
    /// The bytes that it may keep in memory.
    pub budget: usize,
    pub new_file: fn() -> Box<dyn BlockFile>,
    pub check_for_interrupts: fn(),
}

/// Where a row sorts. Rows of one place are always visited together, in the order of their images.
pub type Place = (i64, u32);

/// A weighted row, as its image.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item<'a> {
    pub place: Place,
    pub image: &'a [u8],
    pub weight: i64,
}

const BLOCK_ROWS: usize = 1024;
const RECENT_ROWS: usize = 4096;
const HEADER_BYTES: usize = 24;

impl<'a> Item<'a> {
    pub fn values(&self) -> Image<'a> {
        Image(self.image)
    }

    pub fn write(&self, block: &mut Vec<u8>) {
        memory::reserve(block, HEADER_BYTES + self.image.len());
        block.extend(self.place.0.to_ne_bytes());
        block.extend(self.weight.to_ne_bytes());
        block.extend(self.place.1.to_ne_bytes());
        block.extend((self.image.len() as u32).to_ne_bytes());
        block.extend_from_slice(self.image);
    }

    /// Takes the first item off a block.
    pub fn read(block: &mut &'a [u8]) -> Option<Self> {
        let (first, rest) = block.split_first_chunk()?;
        let (weight, rest) = rest.split_first_chunk()?;
        let (second, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let image;
        (image, *block) = rest.split_at(u32::from_ne_bytes(*length) as usize);
        Some(Self {
            place: (i64::from_ne_bytes(*first), u32::from_ne_bytes(*second)),
            image,
            weight: i64::from_ne_bytes(*weight),
        })
    }
}

#[derive(Clone, Copy)]
struct Slot {
    first: i64,
    second: u32,
    length: u32,
    offset: usize,
    weight: i64,
}

#[derive(Default)]
struct Unspilled {
    images: Vec<u8>,
    entries: Vec<Slot>,
    /// By the low bits of its place, the latest entry that has had them. It is empty while rows are few.
    recent: Vec<u32>,
}

impl Slot {
    fn item<'a>(&self, images: &'a [u8]) -> Item<'a> {
        Item {
            place: (self.first, self.second),
            image: &images[self.offset..][..self.length as usize],
            weight: self.weight,
        }
    }
}

impl Unspilled {
    fn size(&self) -> usize {
        self.images.len() + size_of_val(&self.entries[..])
    }

    /// A row that was seen a short while ago only adds its weight, and so need not be sorted.
    #[inline]
    fn add(&mut self, new: Slot) {
        if self.entries.len() == BLOCK_ROWS {
            self.recent.resize(RECENT_ROWS, 0);
        }
        if let Some(latest) = self.recent.get_mut(new.second as usize % RECENT_ROWS) {
            if let Some(old) = self.entries.get_mut(*latest as usize)
                && (old.first, old.second) == (new.first, new.second)
                && old.item(&self.images).image == new.item(&self.images).image
            {
                old.weight += new.weight;
                return self.images.truncate(new.offset);
            }
            *latest = self.entries.len() as u32;
        }
        memory::reserve(&mut self.entries, 1);
        self.entries.push(new);
    }

    fn consolidate(&mut self) {
        let images = &self.images;
        self.entries.sort_unstable_by(|a, b| {
            (a.first, a.second).cmp(&(b.first, b.second)).then_with(|| a.item(images).image.cmp(b.item(images).image))
        });
        self.entries.dedup_by(|next, kept| {
            let same = (next.first, next.second) == (kept.first, kept.second)
                && next.item(images).image == kept.item(images).image;
            kept.weight += if same { next.weight } else { 0 };
            same
        });
        self.entries.retain(|entry| entry.weight != 0);
    }
}

/// Adds up weighted rows.
pub struct Sorter {
    memory: Unspilled,
    workspace: Workspace,
    runs: Option<Runs>,
    peak: usize,
    has_deletions: bool,
    leading: usize,
}

impl Sorter {
    pub fn new(workspace: Workspace) -> Self {
        Self::by(0, workspace)
    }

    /// One in which the value at this position leads, and not the first.
    pub fn by(leading: usize, workspace: Workspace) -> Self {
        Self { memory: Unspilled::default(), workspace, runs: None, peak: 0, has_deletions: false, leading }
    }

    /// Rows sort by their leading value, or by its first bytes, which keeps lookups by it in index order.
    #[inline]
    pub fn push(&mut self, row: &[Value], weight: i64) {
        self.push_each(row, weight);
    }

    #[inline]
    pub fn push_each<'r, 'v: 'r>(&mut self, row: impl IntoIterator<Item = &'r Value<'v>>, weight: i64) {
        let (offset, mut first) = (self.memory.images.len(), 0);
        for (position, value) in row.into_iter().enumerate() {
            Image::append(&mut self.memory.images, value);
            if position == self.leading {
                first = value.prefix();
            }
        }
        let hash = foldhash::fast::FixedState::default().hash_one(&self.memory.images[offset..]);
        self.enter((first, hash as u32), offset, weight);
    }

    /// Identical rows must be given the same place.
    #[inline]
    pub fn push_at(&mut self, place: Place, row: &[Value], weight: i64) {
        let offset = self.memory.images.len();
        row.iter().for_each(|value| Image::append(&mut self.memory.images, value));
        self.enter(place, offset, weight);
    }

    pub fn push_item(&mut self, item: Item) {
        let offset = self.memory.images.len();
        memory::append(&mut self.memory.images, item.image);
        self.enter(item.place, offset, item.weight);
    }

    #[inline]
    fn enter(&mut self, (first, second): Place, offset: usize, weight: i64) {
        let length = u32::try_from(self.memory.images.len() - offset).expect("a row is under 4 GB");
        self.has_deletions |= weight < 0;
        self.memory.add(Slot { first, second, length, offset, weight });
        if self.memory.size() > self.workspace.budget {
            self.spill();
        }
    }

    #[cold]
    fn spill(&mut self) {
        self.peak = self.peak.max(self.memory.size());
        self.memory.consolidate();
        let runs = self.runs.get_or_insert_with(|| Runs::new(self.workspace));
        self.memory.entries.drain(..).for_each(|entry| runs.push(entry.item(&self.memory.images)));
        runs.end_run();
        self.memory.images.clear();
    }

    pub fn finish(mut self) -> SortedRows {
        let (may_delete, workspace) = (self.has_deletions, self.workspace);
        if self.runs.is_none() {
            let peak = self.memory.size();
            self.memory.consolidate();
            return SortedRows {
                count: self.memory.entries.len() as u64,
                peak,
                may_delete,
                workspace,
                memory: self.memory,
                file: None,
                block_starts: Vec::new(),
            };
        }
        if !self.memory.entries.is_empty() {
            self.spill();
        }
        self.memory = Unspilled::default();
        let Runs { file, block_starts, count, .. } = self.runs.take().expect("rows were spilled").merged();
        SortedRows {
            count,
            peak: self.peak,
            may_delete,
            workspace,
            memory: self.memory,
            file: Some(file),
            block_starts,
        }
    }
}

/// Distinct rows, none of weight zero.
pub struct SortedRows {
    pub count: u64,
    /// The most memory that they took.
    pub peak: usize,
    /// If not, every weight is positive.
    pub may_delete: bool,
    pub workspace: Workspace,
    memory: Unspilled,
    file: Option<Box<dyn BlockFile>>,
    /// The first word of the place that each block of the file begins with.
    block_starts: Vec<i64>,
}

impl SortedRows {
    pub fn is_in_memory(&self) -> bool {
        self.file.is_none()
    }

    /// The rows must be in memory.
    #[inline]
    pub fn item(&self, position: usize) -> Item<'_> {
        self.memory.entries[position].item(&self.memory.images)
    }

    /// The same rows, with the value at this position leading.
    pub fn by(&self, leading: usize) -> Self {
        let mut sorted = Sorter::new(self.workspace);
        let first = |item: &Item| item.values().nth(leading).as_ref().map_or(0, Value::prefix);
        self.blocks(|items| {
            items.iter().for_each(|item| sorted.push_item(Item { place: (first(item), item.place.1), ..*item }))
        });
        sorted.finish()
    }

    /// Visits the rows in order, some hundreds at a time.
    pub fn blocks(&self, mut visit: impl FnMut(&[Item])) {
        let mut items = Vec::<Item>::with_capacity(self.memory.entries.len().min(BLOCK_ROWS));
        for item in (0..self.memory.entries.len()).map(|position| self.item(position)) {
            if items.len() >= BLOCK_ROWS && items.last().is_some_and(|last| last.place != item.place) {
                (self.workspace.check_for_interrupts)();
                visit(&items);
                items.clear();
            }
            items.push(item);
        }
        if !items.is_empty() {
            visit(&items);
        }
        let (Some(file), mut block) = (&self.file, Vec::new()) else { return };
        for number in 0..file.blocks() {
            (self.workspace.check_for_interrupts)();
            file.read(number, &mut block);
            let mut rest = &block[..];
            visit(&std::iter::from_fn(|| Item::read(&mut rest)).collect::<Vec<_>>());
        }
    }

    /// Visits the rows of each place.
    pub fn places(&self, mut visit: impl FnMut(&[Item])) {
        self.blocks(|items| items.chunk_by(|a, b| a.place == b.place).for_each(&mut visit));
    }

    pub fn each(&self, mut visit: impl FnMut(&[Value], i64)) {
        self.blocks(|items| {
            let mut row = Vec::new();
            for item in items {
                row.clear();
                row.extend(item.values());
                visit(&row, item.weight);
            }
        });
    }
}
