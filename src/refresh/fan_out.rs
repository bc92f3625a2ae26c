//! Runs the terms of a join's delta in parallel workers.
//!
//! A term is linear in the delta that it starts from, so each is cut into shares, and the leader
//! and the workers take shares until none is left. Workers inherit the leader's snapshot, role and
//! settings, but no ephemeral relation: the deltas go to them in a shared file. Each returns its
//! sum in a file of its own, so that none ever waits for the leader to read.

use super::engine::{Engine, Held, Statements};
use super::rows::{Item, Rows, Sorter};
use crate::dvm::delta::Term;
use crate::pg::parallel::{self, Shared, SharedFile};
use crate::pg::{ColumnType, Snapshot, session};
use serde::{Deserialize, Serialize};

/// The planner's cost of taking one row of a delta through one step.
const ROW_COST: f64 = 0.1;
const SHARE_ROWS: u64 = 8192;

#[derive(Serialize, Deserialize)]
struct Job {
    terms: Vec<Term>,
    /// The name and types of each delta. Its rows are in the file of that name.
    deltas: Vec<(String, Vec<ColumnType>)>,
}

fn write(shared: &Shared, name: &str, rows: &Rows) {
    let (mut file, mut block) = (SharedFile::create(shared, name), Vec::new());
    rows.blocks(|items| {
        block.clear();
        items.iter().for_each(|item| item.write(&mut block));
        file.append(&block);
    });
}

fn read(shared: &Shared, name: &str, into: &mut Sorter) {
    let (Some(mut file), mut block) = (SharedFile::open(shared, name), Vec::new()) else { return };
    while file.next(&mut block) {
        let mut rest = &block[..];
        std::iter::from_fn(|| Item::read(&mut rest)).for_each(|item| into.push_item(item));
    }
}

impl Engine<'_> {
    /// Returns `false`, having done nothing, if the terms are not worth starting workers for.
    pub fn fan_out(&mut self, sum: &mut Sorter, terms: &[Term]) -> bool {
        let cost = || {
            terms
                .iter()
                .map(|term| self.held[&term.start].rows.count as f64 * term.steps.len() as f64 * ROW_COST)
                .sum::<f64>()
        };
        if self.workers == 0
            || terms.is_empty()
            || cost() < session::setting("parallel_setup_cost").parse().unwrap_or(0.0)
        {
            return false;
        }
        let job = Job {
            terms: terms.to_vec(),
            deltas: self.held.iter().map(|(name, held)| (name.clone(), held.types.clone())).collect(),
        };
        let job = postcard::to_stdvec(&job).expect("writing to memory succeeds");
        let wanted = self.workers.min(terms.len().max(2) - 1);
        let workers = parallel::run(c"pgt_fan_out_worker", wanted, &job, |team| {
            self.held.iter().for_each(|(name, held)| write(team.shared(), name, &held.rows));
            let workers = team.launch();
            self.add_shares(sum, terms, team.shared());
            team.wait();
            (0..wanted).for_each(|worker| read(team.shared(), &format!("sum{worker}"), sum));
            workers
        });
        self.measured.workers = self.measured.workers.max(workers as u32);
        true
    }

    /// Everyone walks through the same shares in the same order, and runs those that it claims.
    fn add_shares(&mut self, sum: &mut Sorter, terms: &[Term], shared: &Shared) {
        let (mut share, mut claimed) = (0, shared.claim());
        for term in terms {
            let start = self.held[&term.start].clone();
            let shares = start.rows.count.div_ceil(SHARE_ROWS).min(4);
            let size = start.rows.count.div_ceil(shares);
            while claimed < share + shares {
                let (mut rows, mut position) = (Sorter::new(), 0);
                start.rows.blocks(|items| {
                    let own = (position..).zip(items).filter(|(position, _)| share + position / size == claimed);
                    own.for_each(|(_, item)| rows.push_item(*item));
                    position += items.len() as u64;
                });
                if let Some(rows) = Held::new(rows.finish(), start.types.clone()) {
                    self.add_term(sum, term, rows);
                }
                claimed = shared.claim();
            }
            share += shares;
        }
    }
}

pub fn work(shared: &Shared, worker: usize, snapshot: &Snapshot) {
    let job: Job = postcard::from_bytes(shared.job()).expect("the leader wrote the job");
    let (mut engine, mut sum) = (Engine::new(&Statements::default(), snapshot), Sorter::new());
    for (name, types) in job.deltas {
        let mut rows = Sorter::new();
        read(shared, &name, &mut rows);
        engine.held.extend(Held::new(rows.finish(), types).map(|held| (name, held)));
    }
    engine.add_shares(&mut sum, &job.terms, shared);
    write(shared, &format!("sum{worker}"), &sum.finish());
}
