//! Derives the columns that tell a node's rows apart, through functional dependence.
//!
//! A key only helps to find rows and to pair a deletion with an insertion. Rows are always
//! identified by their whole image, so a key that repeats costs time but is never wrong.

use crate::dvm::expr::{Comparing, Expr};
use crate::dvm::logical::tree::{NodeId, Op, OpTree, Padding};
use crate::dvm::logical::window::WindowFunction;
use crate::dvm::types::{Column, Columns};
use std::collections::HashMap;
use std::rc::Rc;

/// The key of each node that has one.
pub type Keys = HashMap<NodeId, Columns>;

/// Rows that agree on the first columns agree on the second.
type Dependence = Rc<(Columns, Columns)>;

#[derive(Clone, Default)]
struct Facts {
    key: Option<Columns>,
    dependences: Vec<Dependence>,
    /// The columns whose value stands in the query's text.
    literals: Columns,
    /// Each `row_number()` with its partitioning.
    numbers: Vec<(Column, Columns)>,
}

impl Facts {
    fn depend(&mut self, on: Columns, columns: Columns) {
        self.dependences.extend((!columns.is_subset(&on)).then(|| Rc::new((on, columns))));
    }

    /// All that the columns determine.
    fn closure(&self, mut columns: Columns) -> Columns {
        loop {
            let known = columns.len();
            for (on, others) in self.dependences.iter().map(|dependence| &**dependence) {
                if on.is_subset(&columns) {
                    columns.extend(others.iter().cloned());
                }
            }
            if columns.len() == known {
                return columns;
            }
        }
    }

    /// As few of `among` as determine `wanted`. Those of `wanted` itself, and then the earlier
    /// ones, are the likelier to stay the same when a row changes.
    fn fewest(&self, among: &Columns, wanted: &Columns) -> Option<Columns> {
        let suffices = |columns: &Columns| wanted.is_subset(&self.closure(columns.clone()));
        let determines = |column: &&Column| self.dependences.iter().any(|dependence| dependence.0.contains(column));
        let others: Columns = among.difference(wanted).filter(determines).cloned().collect();
        let preferred = among & wanted;
        let mut kept = [preferred.clone(), &preferred | &others].into_iter().find(suffices)?;
        for column in others.iter().rev().chain(preferred.iter().rev()) {
            if kept.remove(column) && !suffices(&kept) {
                kept.insert(column.clone());
            }
        }
        Some(kept)
    }

    /// Takes in that every row satisfies the predicates.
    fn assume(&mut self, predicates: &[Expr]) {
        let comparisons = predicates.iter().filter_map(|predicate| predicate.comparison.as_deref());
        for [a, b] in comparisons.filter(|test| test.relation == Comparing::Equal).map(|test| &test.operands) {
            for (known, column) in [(a, b), (b, a)] {
                self.depend(known.columns.clone(), column.as_column().into_iter().cloned().collect());
            }
        }
        for (column, bound) in predicates.iter().filter_map(|predicate| predicate.kernel.as_ref()?.upper_bound()) {
            if let Some((_, partition)) =
                self.numbers.iter().find(|(number, _)| *number == column && bound <= 1).cloned()
            {
                self.depend(Columns::new(), [column].into());
                self.key = Some(partition);
            }
        }
    }

    /// The facts of all pairs of rows.
    fn beside(mut self, other: Self) -> Self {
        self.key = self.key.zip(other.key).map(|(key, other)| &key | &other);
        self.dependences.extend(other.dependences);
        self.literals.extend(other.literals);
        self.numbers.extend(other.numbers);
        self
    }

    /// What still holds once rows of NULLs are added.
    fn padded(&self) -> Self {
        let dependences = self.dependences.iter().filter(|dependence| !dependence.0.is_empty()).cloned().collect();
        Self { key: self.key.clone(), dependences, ..Self::default() }
    }

    /// The facts of some columns, each given after its new name.
    fn renamed(&self, names: &[(&Column, &Column)]) -> Self {
        let rename = |old: &Columns| -> Columns {
            names.iter().filter(|(_, source)| old.contains(source)).map(|(new, _)| (*new).clone()).collect()
        };
        let selected: Columns = names.iter().map(|(_, old)| (*old).clone()).collect();
        let key = self.key.as_ref().and_then(|key| self.fewest(&selected, key));
        let mut facts = Self { key: key.as_ref().map(rename), literals: rename(&self.literals), ..Self::default() };
        let determinants = self.dependences.iter().map(|dependence| &dependence.0).filter(|on| on.is_subset(&selected));
        for on in std::collections::BTreeSet::from_iter(determinants) {
            facts.depend(rename(on), rename(&self.closure(on.clone())));
        }
        facts
    }
}

pub fn derive(tree: &OpTree, root: NodeId) -> Keys {
    let mut known = HashMap::new();
    for id in tree.reachable(root) {
        let (mut facts, node) = (facts(tree, id, &known), &tree[id]);
        let key = if tree.is_single_row(id) { Some(Columns::new()) } else { facts.key.take() };
        facts.key = key.and_then(|key| facts.fewest(&key, &key));
        if let Some(key) = facts.key.clone() {
            facts.depend(key, if node.inputs.len() > 1 { node.columns.clone() } else { node.op.makes() });
        }
        known.insert(id, facts);
    }
    known.into_iter().filter_map(|(id, facts)| Some((id, facts.key?))).collect()
}

fn facts(tree: &OpTree, id: NodeId, known: &HashMap<NodeId, Facts>) -> Facts {
    let node = &tree[id];
    let input = |position: usize| &known[&node.inputs[position]];
    let mut facts = if node.inputs.is_empty() { Facts::default() } else { input(0).clone() };
    match &node.op {
        Op::Scan(scan) => {
            let column = |name| Some(scan.fields.iter().find(|(_, field)| field == name)?.0.clone());
            for key in scan.table.keys.iter().filter_map(|key| key.iter().map(column).collect::<Option<Columns>>()) {
                facts.depend(key.clone(), node.columns.clone());
                facts.key.get_or_insert(key);
            }
        }
        Op::Filter(on) | Op::Join(on) => {
            facts = (1..node.inputs.len()).fold(facts, |facts, position| facts.beside(input(position).clone()));
            facts.assume(on);
        }
        Op::Map(computed) => {
            for (column, expr) in computed {
                facts.depend(expr.columns.clone(), [column.clone()].into());
                facts.literals.extend(expr.columns.is_subset(&facts.literals).then(|| column.clone()));
            }
        }
        Op::Outer(Padding::Left, on) => {
            let (mut matched, mut right) = (input(1).clone(), input(1).padded());
            matched.assume(on);
            let fixed = matched.closure(tree[node.inputs[0]].columns.clone());
            // At most one row matches.
            if matched.key.is_some_and(|key| key.is_subset(&fixed)) {
                right.key = Some(Columns::new());
            }
            facts = facts.beside(right);
        }
        Op::Outer(Padding::Full, _) => facts = facts.padded().beside(input(1).padded()),
        // What holds of a subquery's rows holds only for one outer row at a time.
        Op::Lateral { .. } => facts = facts.beside(Facts { key: input(1).key.clone(), ..Facts::default() }),
        Op::Aggregate(aggregate) => facts.key = Some(aggregate.keys.iter().cloned().collect()),
        Op::Window(window) => {
            let partition: Columns = window.partition.iter().cloned().collect();
            for call in window.calls.iter().filter(|call| matches!(call.function, WindowFunction::RowNumber)) {
                let place = &partition | &[call.column.clone()].into();
                facts.depend(place.clone(), node.columns.clone());
                facts.key.get_or_insert(place);
                facts.numbers.push((call.column.clone(), partition.clone()));
            }
        }
        Op::Union(columns) => {
            let names = |position: usize| Vec::from_iter(columns.iter().map(|(new, from)| (new, &from[position])));
            facts = united((0..node.inputs.len()).map(|position| input(position).renamed(&names(position))).collect());
        }
        Op::Working { columns, is_distinct } => facts.key = is_distinct.then(|| columns[1..].iter().cloned().collect()),
        Op::Semi(..) | Op::Limit(_) | Op::Barrier | Op::Stored | Op::Recursive(_) => {}
        Op::Generate { .. } | Op::Collect(..) | Op::Opaque { .. } => facts = Facts::default(),
    }
    facts
}

/// The branches' keys, with the columns by which every branch labels its rows. Such a key repeats
/// at most once for each branch.
fn united(mut branches: Vec<Facts>) -> Facts {
    if branches.len() == 1 {
        return branches.remove(0);
    }
    let is_label = |column: &&Column| branches.iter().all(|branch| branch.literals.contains(column));
    let labels: Columns = branches[0].literals.iter().filter(is_label).cloned().collect();
    let key = branches.iter().try_fold(labels, |key, branch| Some(&key | branch.key.as_ref()?));
    Facts { key: key.filter(|key| !key.is_empty()), ..Facts::default() }
}
