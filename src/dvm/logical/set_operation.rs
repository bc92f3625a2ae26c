//! INTERSECT and EXCEPT: count each row's copies on either side, then give as many as are due.

use super::aggregate::{Aggregate, AggregateCall};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::types::Column;
use crate::names::INTERNAL;

/// The set operations other than UNION.
#[derive(Clone, Copy)]
pub enum SetOperation {
    Intersect,
    IntersectAll,
    Except,
    ExceptAll,
}

impl OpTree {
    pub fn set_operation(
        &mut self,
        operation: SetOperation,
        sides: [(NodeId, Vec<Column>); 2],
    ) -> (NodeId, Vec<Column>) {
        let types = self.types.clone();
        let mut branches = Vec::new();
        for (side, (mut input, mut columns)) in sides.into_iter().enumerate() {
            let marks = [0, 1].map(|mark| {
                if mark == side { self.truth() } else { Expr::new(types.boolean.null(), &types.boolean, []) }
            });
            columns.extend(marks.map(|mark| self.compute(&mut input, mark)));
            branches.push((input, columns));
        }
        let (both, mut keys) = self.union(branches);
        let marks = keys.split_off(keys.len() - 2);
        let [left, right] = [0, 1].map(|_| self.column(&types.bigint));
        // The rows that come out are those of the left side.
        let spelled_by = Some(marks[0].clone());
        let calls =
            [&left, &right].into_iter().zip(marks).map(|(count, mark)| AggregateCall::count(count.clone(), Some(mark)));
        let counted =
            self.add(Op::Aggregate(Aggregate { keys: keys.clone(), calls: calls.collect(), spelled_by }), [both]);
        let (copies, repeated) = match operation {
            SetOperation::Intersect => (format!("{left} > 0 AND {right} > 0"), false),
            SetOperation::Except => (format!("{left} > 0 AND {right} = 0"), false),
            SetOperation::IntersectAll => (format!("least({left}, {right})"), true),
            SetOperation::ExceptAll => (format!("greatest({left} - {right}, 0)"), true),
        };
        if !repeated {
            return (self.filter(counted, vec![Expr::new(copies, &types.boolean, [&left, &right])]), keys);
        }
        let sql = format!("SELECT FROM {INTERNAL}.copies({copies})");
        let copies = self.add(Op::Generate { sql, yields: Vec::new(), reads: [left, right].into() }, []);
        (self.add(Op::Lateral { pad: false }, [counted, copies]), keys)
    }
}
