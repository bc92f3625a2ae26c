//! Rows on their way into one step of a join.
//!
//! The two halves of an update usually have the same join keys, and lie side by side. Such
//! neighbours go in as one row, which carries their number in the place of a weight, and each
//! match is then given to all of them. That halves the lookups.

use super::statements::{Binding, Held, Portion};
use super::terms::PrintedStep;
use crate::batch::sorted::{Item, Sorter};
use crate::batch::{Image, Value, Values};
use crate::pg::Transient;

/// The rows that go into a step together.
pub struct Slice<'a> {
    step: &'a PrintedStep,
    of: &'a Held,
    contents: Transient,
    /// The rows, and where each run of neighbours starts among them.
    members: Vec<u8>,
    starts: Vec<usize>,
    /// The images of the last row's keys, and of the next row's.
    keys: [Vec<u8>; 2],
    pub rows: u64,
}

impl<'a> Slice<'a> {
    pub fn new(step: &'a PrintedStep, of: &'a Held) -> Self {
        Self {
            step,
            of,
            contents: of.empty_like(),
            members: Vec::new(),
            starts: Vec::new(),
            keys: Default::default(),
            rows: 0,
        }
    }

    /// Returns whether the row's keys are new.
    pub fn push(&mut self, item: &Item) -> bool {
        let (row, [last, next]): (Values, _) = (item.values().collect(), &mut self.keys);
        next.clear();
        self.step.keys.iter().for_each(|position| Image::append(next, &row[*position]));
        let is_new = self.starts.is_empty() || last != next;
        if is_new {
            std::mem::swap(last, next);
            // The statement needs only the keys. The other values come from the members.
            let key = |(position, value)| if self.step.keys.contains(&position) { value } else { Value::Null };
            self.contents.push(row.into_iter().enumerate().map(key).chain([(self.starts.len() as i64).into()]));
            self.starts.push(self.members.len());
        }
        item.write(&mut self.members);
        self.rows += 1;
        is_new
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Adds the rows of the step's first query, and starts again.
    pub fn join(&mut self, binding: &Binding, sum: &mut Sorter) {
        let mut expand = |matched: &[Value]| {
            let (run, values) = matched.split_last().expect("a weight is selected");
            let run = run.word().expect("a weight is a bigint") as usize;
            let mut members =
                &self.members[self.starts[run]..self.starts.get(run + 1).copied().unwrap_or(self.members.len())];
            let mut row: Values = values.iter().map(Value::borrowed).collect();
            while let Some(member) = Item::read(&mut members) {
                for (value, target) in member.values().zip(&self.step.carried) {
                    if let Some(target) = target {
                        row[*target] = value;
                    }
                }
                sum.push(&row, member.weight);
            }
        };
        let part = Portion { of: self.of, rows: self.starts.len() as u64, contents: &self.contents };
        binding.run(&self.step.queries[0], Some(part), &mut expand);
        *self = Self::new(self.step, self.of);
    }
}
