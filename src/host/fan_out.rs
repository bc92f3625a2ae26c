//! Runs the terms of a join's delta in parallel workers.
//!
//! A term is linear in the delta that it starts from, so each is cut into shares, and the leader
//! and the workers take shares until none is left. Workers inherit the leader's snapshot, role and
//! settings, but no ephemeral relation: the deltas go to them in a shared file. Each returns its
//! sum in a file of its own, so that none ever waits for the leader to read.

use super::routines::workspace;
use super::statements::{Binding, Held, Statements};
use super::terms::{PrintedTerm, TermRunner};
use crate::batch::sorted::{Item, SortedRows, Sorter};
use crate::dvm::inputs::Measured;
use crate::dvm::types::ColumnType;
use crate::pg::parallel::{self, SharedFile, TeamMemory};
use crate::pg::{Snapshot, session};
use serde::{Deserialize, Serialize};

/// The planner's cost of taking one row of a delta through one step.
const ROW_COST: f64 = 0.1;
const SHARE_ROWS: u64 = 8192;

#[derive(Serialize, Deserialize)]
struct Job {
    terms: Vec<PrintedTerm>,
    /// The name and types of each delta. Its rows are in the file of that name.
    deltas: Vec<(String, Vec<ColumnType>)>,
}

fn write(shared: &TeamMemory, name: &str, rows: &SortedRows) {
    let (mut file, mut block) = (SharedFile::create(shared, name), Vec::new());
    rows.blocks(|items| {
        block.clear();
        items.iter().for_each(|item| item.write(&mut block));
        file.append(&block);
    });
}

fn read(shared: &TeamMemory, name: &str, into: &mut Sorter) {
    let (Some(mut file), mut block) = (SharedFile::open(shared, name), Vec::new()) else { return };
    while file.next(&mut block) {
        let mut rest = &block[..];
        std::iter::from_fn(|| Item::read(&mut rest)).for_each(|item| into.push_item(item));
    }
}

/// Returns `false`, having done nothing, if the terms are not worth starting any of `most` workers for.
pub fn lead(runner: &mut TermRunner, terms: &[PrintedTerm], most: usize, sum: &mut Sorter) -> bool {
    let cost = |term: &PrintedTerm| runner.start_of(term).rows.count as f64 * term.steps.len() as f64 * ROW_COST;
    if most == 0 || terms.iter().map(cost).sum::<f64>() < session::setting("parallel_setup_cost").parse().unwrap_or(0.0)
    {
        return false;
    }
    let deltas = runner.binding.deltas.iter().map(|(name, held)| (name.clone(), held.types.clone())).collect();
    let job = postcard::to_stdvec(&Job { terms: terms.to_vec(), deltas }).expect("writing to memory succeeds");
    let wanted = most.min(terms.len().max(2) - 1);
    let workers = parallel::run(c"pgt_fan_out_worker", wanted, &job, |team| {
        runner.binding.deltas.iter().for_each(|(name, held)| write(team.shared(), name, &held.rows));
        let workers = team.launch();
        add_shares(runner, sum, terms, team.shared());
        team.wait();
        (0..wanted).for_each(|worker| read(team.shared(), &format!("sum{worker}"), sum));
        workers
    });
    runner.measured.workers = runner.measured.workers.max(workers as u32);
    true
}

/// Everyone walks through the same shares in the same order, and runs those that it claims.
fn add_shares(runner: &mut TermRunner, sum: &mut Sorter, terms: &[PrintedTerm], shared: &TeamMemory) {
    let (mut share, mut claimed) = (0, shared.claim());
    for term in terms {
        let start = runner.start_of(term);
        let shares = start.rows.count.div_ceil(SHARE_ROWS).min(4);
        let size = start.rows.count.div_ceil(shares);
        while claimed < share + shares {
            let (mut rows, mut position) = (Sorter::new(workspace()), 0);
            start.rows.blocks(|items| {
                let in_share = (position..).zip(items).filter(|(position, _)| share + position / size == claimed);
                in_share.for_each(|(_, item)| rows.push_item(*item));
                position += items.len() as u64;
            });
            if let Some(rows) = Held::unless_empty(rows.finish(), start.types.clone()) {
                runner.add_term(sum, term, rows);
            }
            claimed = shared.claim();
        }
        share += shares;
    }
}

pub fn work(shared: &TeamMemory, worker: usize, snapshot: &Snapshot) {
    let job: Job = postcard::from_bytes(shared.job()).expect("the leader wrote the job");
    let (mut binding, mut sum) = (Binding::new(&Statements::default()), Sorter::new(workspace()));
    for (name, types) in job.deltas {
        let mut rows = Sorter::new(workspace());
        read(shared, &name, &mut rows);
        binding.deltas.push((name, Held::new(rows.finish().into(), types)));
    }
    add_shares(&mut TermRunner::new(binding, snapshot, &mut Measured::default()), &mut sum, &job.terms, shared);
    write(shared, &format!("sum{worker}"), &sum.finish());
}
