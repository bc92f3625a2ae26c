//! The server's routines, as the operators ask for them.

use super::statements::{BIGINT, Statements, TRUSTED};
use crate::batch::sorted::{BlockFile, Workspace};
use crate::batch::{Batch, BatchBuilder, Value};
use crate::dvm::evaluate::{Comparator, Evaluate, Evaluator, Evenness, Hasher, InRange, RangeTest};
use crate::dvm::expr::Expr;
use crate::dvm::sql::{self, Name, PREVIOUS, Select, Source};
use crate::dvm::types::{Column, Type};
use crate::pg::spi::{Named, Statement};
use crate::pg::{self, KeyHasher, TempFile, Transient, session};

impl BlockFile for TempFile {
    fn blocks(&self) -> usize {
        self.blocks()
    }

    fn append(&mut self, block: &[u8]) {
        self.append(block);
    }

    fn read(&self, block: usize, into: &mut Vec<u8>) {
        self.read(block, into);
    }
}

/// `work_mem`, and the server's temporary files.
pub fn workspace() -> Workspace {
    let new_file = || Box::new(TempFile::default()) as _;
    Workspace { budget: session::work_memory(), new_file, check_for_interrupts: pg::check_for_interrupts }
}

/// For a copy of rows that are in memory already.
pub fn unbounded_workspace() -> Workspace {
    Workspace { budget: usize::MAX, ..workspace() }
}

/// Evaluates through the server, and keeps what it prepares among these statements.
#[derive(Default)]
pub struct Routines(pub Statements);

impl Evaluate for Routines {
    fn comparator(&self, ty: &Type) -> Comparator {
        pg::comparator(ty)
    }

    fn hasher(&self, types: &[&Type]) -> Hasher {
        let mut hasher = KeyHasher::new(types.iter().copied());
        Box::new(move |row, positions| hasher.hash(positions.iter().map(|position| &row[*position])))
    }

    fn evaluator(&self, expr: &Expr, columns: &[Column]) -> Evaluator {
        let position = |read| columns.iter().position(|column| column == read).expect("the page has the column");
        let positions: Vec<_> = expr.columns.iter().map(position).collect();
        let types: Vec<_> = expr.columns.iter().map(|column| column.ty.column_type()).chain([BIGINT]).collect();
        let (statements, kind) = (self.0.clone(), expr.ty.kind());
        let query =
            Select::of(Source::Previous(expr.columns.iter().cloned().collect())).compute(Name::Helper("value"), expr);
        let text = sql::print_without_deltas(&query);
        Box::new(move |batch: &Batch| {
            let mut contents = Transient::new(&types);
            (0..batch.len()).for_each(|row| {
                contents.push(positions.iter().map(|position| batch.columns[*position].value(row)).chain([Value::Null]))
            });
            let page = [Named { name: PREVIOUS, rows: batch.len() as u64, contents: &contents }];
            let (statement, mut values) =
                (statements.get(text.clone(), || Statement::prepare(&text, &page, TRUSTED)), BatchBuilder::new([kind]));
            statement.run(&page, &mut |row| values.push(row, 1));
            values.finish().columns.remove(0)
        })
    }

    fn divide(&self, dividend: &[u8], divisor: &[u8]) -> Vec<u8> {
        pg::divide(dividend, divisor)
    }

    fn divide_interval(&self, dividend: &[u8], divisor: i64) -> Vec<u8> {
        pg::divide_interval(dividend, divisor)
    }

    fn interpolate_intervals(&self, from: &[u8], to: &[u8], share: f64) -> Vec<u8> {
        pg::interpolate_intervals(from, to, share)
    }

    fn in_range(&self, test: &RangeTest, key: &Type) -> InRange {
        pg::in_range(test, key)
    }

    fn evenness(&self, test: &RangeTest, key: &Type, subtract: bool) -> Option<Evenness> {
        pg::shifts_evenly(key, &test.offset, subtract)
    }

    fn workspace(&self) -> Workspace {
        workspace()
    }

    fn check_for_interrupts(&self) {
        pg::check_for_interrupts();
    }
}
