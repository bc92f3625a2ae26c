//! Builds relational operators in their normal form.
//!
//! Inner joins are flat, and a predicate that reads an enclosing query sits in a filter above all
//! that does not. That lets most correlated subqueries become joins.

use super::tree::{Collect, Match, NodeId, Op, OpTree, Padding};
use crate::dvm::expr::Expr;
use crate::dvm::types::{Column, Columns};
use std::collections::BTreeMap;

impl OpTree {
    pub fn unit(&mut self) -> NodeId {
        self.add(Op::unit(), [])
    }

    pub fn filter(&mut self, input: NodeId, predicates: Vec<Expr>) -> NodeId {
        if predicates.is_empty() { input } else { self.join(vec![input], predicates) }
    }

    /// The inner join of `inputs`, none of which reads another.
    pub fn join(&mut self, inputs: Vec<NodeId>, mut predicates: Vec<Expr>) -> NodeId {
        let mut flat = Vec::new();
        for input in inputs {
            self.flatten(input, &mut flat, &mut predicates);
        }
        flat.iter_mut().for_each(|input| *input = self.filter_below(*input, &mut predicates));
        let available = |column| flat.iter().any(|input| self[*input].columns.contains(column));
        let is_local: Vec<bool> = predicates.iter().map(|p| p.columns.iter().all(available)).collect();
        let mut is_local = is_local.into_iter();
        let (local, correlated): (Vec<_>, Vec<_>) = predicates.into_iter().partition(|_| is_local.next() == Some(true));
        let joined = match flat[..] {
            [] => {
                let unit = self.unit();
                self.plain_filter(unit, local)
            }
            [only] => self.plain_filter(only, local),
            _ => self.add(Op::Join(local), flat),
        };
        self.plain_filter(joined, correlated)
    }

    /// Takes the predicates that can go below an operator, to its first input.
    ///
    /// Precondition: they read only that input, whose rows are passed on one by one and never padded.
    fn filter_below(&mut self, id: NodeId, predicates: &mut Vec<Expr>) -> NodeId {
        let node = &self[id];
        if !matches!(node.op, Op::Outer(Padding::Left, _) | Op::Semi(..) | Op::Lateral { .. } | Op::Map(_)) {
            return id;
        }
        let first = &self[node.inputs[0]].columns;
        let local: Vec<_> = predicates.extract_if(.., |predicate| predicate.columns.is_subset(first)).collect();
        if local.is_empty() {
            return id;
        }
        let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
        inputs[0] = self.filter(inputs[0], local);
        self.add(op, inputs)
    }

    fn plain_filter(&mut self, input: NodeId, predicates: Vec<Expr>) -> NodeId {
        if predicates.is_empty() { input } else { self.add(Op::Filter(predicates), [input]) }
    }

    fn flatten(&self, id: NodeId, flat: &mut Vec<NodeId>, predicates: &mut Vec<Expr>) {
        let node = &self[id];
        match &node.op {
            Op::Join(on) | Op::Filter(on) => {
                // The inner predicates go first: they may guard the outer ones.
                predicates.splice(0..0, on.iter().cloned());
                node.inputs.iter().for_each(|input| self.flatten(*input, flat, predicates));
            }
            op if op.is_unit() => {}
            _ => flat.push(id),
        }
    }

    /// Makes `expr` available as a column of `input`.
    pub fn compute(&mut self, input: &mut NodeId, expr: Expr) -> Column {
        let same_type = |column: &&Column| column.ty == expr.ty && self[*input].columns.contains(column);
        if let Some(column) = expr.as_column().filter(same_type) {
            return column.clone();
        }
        let node = &self[*input];
        let (mut computed, below) = match &node.op {
            Op::Map(computed) if !expr.reads_any(&node.op.makes()) => (computed.clone(), node.inputs[0]),
            _ => (Vec::new(), *input),
        };
        if let Some((column, _)) = computed.iter().find(|(_, known)| known.sql == expr.sql && known.ty == expr.ty) {
            return column.clone();
        }
        let column = self.column(&expr.ty);
        computed.push((column.clone(), expr));
        *input = self.add(Op::Map(computed), [below]);
        column
    }

    /// UNION ALL, or with one input, the same rows under new names.
    pub fn union(&mut self, branches: Vec<(NodeId, Vec<Column>)>) -> (NodeId, Vec<Column>) {
        let columns: Vec<_> = branches[0].1.iter().map(|column| self.column(&column.ty)).collect();
        let from = |position: usize| branches.iter().map(|(_, columns)| columns[position].clone()).collect();
        let sources = columns.iter().enumerate().map(|(position, column)| (column.clone(), from(position)));
        let inputs: Vec<_> = branches.iter().map(|(input, _)| *input).collect();
        (self.add(Op::Union(sources.collect()), inputs), columns)
    }

    /// The rows with just some columns, each given after its new name.
    pub fn rename(&mut self, input: NodeId, columns: BTreeMap<Column, Column>) -> NodeId {
        self.add(Op::Union(columns.into_iter().map(|(new, old)| (new, vec![old])).collect()), [input])
    }

    /// The rows with just these columns, however many its other readers need.
    pub fn project(&mut self, input: NodeId, columns: &Columns) -> NodeId {
        self.rename(input, columns.iter().map(|column| (column.clone(), column.clone())).collect())
    }

    /// Adds columns whose names are given.
    pub fn map(&mut self, input: NodeId, computed: Vec<(Column, Expr)>) -> NodeId {
        if computed.is_empty() { input } else { self.add(Op::Map(computed), [input]) }
    }

    /// `wanted` as columns of `input`, with NULLs for those that it lacks.
    pub fn pad(&mut self, mut input: NodeId, wanted: &[Column]) -> (NodeId, Vec<Column>) {
        let present = self[input].columns.clone();
        let columns = wanted.iter().map(|column| match present.contains(column) {
            true => column.clone(),
            false => self.compute(&mut input, Expr::new(column.ty.null(), &column.ty, [])),
        });
        let columns = columns.collect();
        (input, columns)
    }

    pub fn truth(&self) -> Expr {
        Expr::new("true", &self.types.boolean, [])
    }

    /// `left JOIN LATERAL right`, or `LEFT JOIN` if `pad`.
    pub fn lateral(&mut self, left: NodeId, right: NodeId, pad: bool, mut on: Vec<Expr>) -> NodeId {
        match self.decorrelate(right, left) {
            Some((right, mut pulled)) => {
                pulled.append(&mut on);
                match pad {
                    true => self.add(Op::Outer(Padding::Left, pulled), [left, right]),
                    false => self.join(vec![left, right], pulled),
                }
            }
            None => {
                let right = self.filter(right, on);
                self.add(Op::Lateral { pad }, [left, right])
            }
        }
    }

    /// Tests each row of `left` for a row of `right` that satisfies `on`.
    pub fn semi(&mut self, kind: Match, left: NodeId, right: NodeId, mut on: Vec<Expr>) -> NodeId {
        if let Some((right, mut pulled)) = self.decorrelate(right, left) {
            pulled.append(&mut on);
            return self.add(Op::Semi(kind, pulled), [left, right]);
        }
        let boolean = self.types.boolean.clone();
        let mark = match &kind {
            Match::Mark(mark) => mark.clone(),
            _ => self.column(&boolean),
        };
        let right = self.filter(right, on);
        let exists = self.add(Op::Collect(Collect::Exists, mark.clone()), [right]);
        let marked = self.add(Op::Lateral { pad: false }, [left, exists]);
        match kind {
            Match::Semi => self.filter(marked, vec![Expr::from(&mark)]),
            Match::Anti => self.filter(marked, vec![Expr::new(format_args!("NOT {mark}"), &boolean, [&mark])]),
            Match::Mark(_) => marked,
        }
    }

    /// Adds the value of a subquery to each row of `left`.
    pub fn collect(&mut self, left: &mut NodeId, right: NodeId, how: Collect, column: Column) -> Column {
        let correlated = !self[right].free.is_disjoint(&self[*left].columns);
        if let (Collect::Scalar(value), false, true) = (&how, correlated, self.is_single_row(right)) {
            *left = self.join(vec![*left, right], Vec::new());
            return value.clone();
        }
        let value = self.add(Op::Collect(how, column.clone()), [right]);
        *left = match correlated {
            true => self.add(Op::Lateral { pad: false }, [*left, value]),
            false => {
                let unit = self.unit();
                let once = self.add(Op::Lateral { pad: false }, [unit, value]);
                self.join(vec![*left, once], Vec::new())
            }
        };
        column
    }

    /// Splits `id` into a node that reads nothing of `outer`, and predicates to apply above it.
    ///
    /// A filter may rise through any operator that treats each row of that input on its own and
    /// never pads it.
    pub fn decorrelate(&mut self, id: NodeId, outer: NodeId) -> Option<(NodeId, Vec<Expr>)> {
        if self[id].free.is_disjoint(&self[outer].columns) {
            return Some((id, Vec::new()));
        }
        let (op, mut inputs) = (self[id].op.clone(), self[id].inputs.clone());
        let mut pulled = Vec::new();
        let open = match op {
            Op::Join(_) => inputs.len(),
            Op::Filter(_) | Op::Map(_) | Op::Semi(..) | Op::Outer(Padding::Left, _) | Op::Lateral { .. } => 1,
            _ => return None,
        };
        for input in &mut inputs[..open] {
            let (plain, predicates) = self.decorrelate(*input, outer)?;
            *input = plain;
            pulled.extend(predicates);
        }
        let rebuilt = match op {
            Op::Filter(on) | Op::Join(on) => {
                let (correlated, local): (Vec<_>, _) = on.into_iter().partition(|p| p.reads_any(&self[outer].columns));
                pulled.extend(correlated);
                self.join(inputs, local)
            }
            op => self.add(op, inputs),
        };
        self[rebuilt].free.is_disjoint(&self[outer].columns).then_some((rebuilt, pulled))
    }
}
