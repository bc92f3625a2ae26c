//! Lists the ways to see a join as one input joined to all the others, so that those can be aggregated.
//!
//! Besides reordering inner joins, this uses two identities, in which `on` does not read `A`:
//!
//! - `(A JOIN B) LEFT JOIN C = A JOIN (B LEFT JOIN C)`.
//! - `(A LEFT JOIN B) LEFT JOIN C = A LEFT JOIN (B LEFT JOIN C)`, if `on` fails for a padded `B`.

use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{Match, NodeId, Op, OpTree, Padding};
use crate::dvm::types::Columns;

/// How the many rows take part in the join.
#[derive(Clone)]
pub enum Role {
    Inner,
    /// They are the second input of a left join.
    Padded,
    /// They are its first.
    Kept,
    /// They are either input of a full join.
    Full,
    /// They are tested for a match.
    Tested(Match),
}

/// A join of `many` and `one`.
#[derive(Clone)]
pub struct Split {
    pub many: NodeId,
    pub one: NodeId,
    pub on: Vec<Expr>,
    pub role: Role,
}

impl Split {
    /// The join, with other rows in the place of the many.
    pub fn join(self, tree: &mut OpTree, many: NodeId) -> NodeId {
        match self.role {
            Role::Inner => tree.join(vec![self.one, many], self.on),
            Role::Padded => tree.add(Op::Outer(Padding::Left, self.on), [self.one, many]),
            Role::Kept => tree.add(Op::Outer(Padding::Left, self.on), [many, self.one]),
            Role::Full => tree.add(Op::Outer(Padding::Full, self.on), [self.one, many]),
            Role::Tested(kind) => tree.add(Op::Semi(kind, self.on), [many, self.one]),
        }
    }
}

pub fn splits(tree: &mut OpTree, id: NodeId) -> Vec<Split> {
    let inputs = tree[id].inputs.clone();
    match (tree[id].op.clone(), &inputs[..]) {
        (Op::Join(on), _) => {
            let without = |one: &NodeId| {
                let others: Vec<_> = inputs.iter().copied().filter(|input| input != one).collect();
                is_connected(tree, &others, &on).then(|| joined(tree, others, *one, &on, Role::Inner))
            };
            inputs.iter().filter_map(without).collect()
        }
        (Op::Outer(Padding::Left, on), &[left, right]) => {
            let mut all = vec![Split { many: left, one: right, on: on.clone(), role: Role::Kept }];
            all.push(joined(tree, vec![right], left, &on, Role::Padded));
            for split in splits(tree, left) {
                let (one, many) = (&tree[split.one].columns, &tree[split.many].columns);
                let is_strict = |predicate: &Expr| {
                    let mut operands = predicate.comparison.iter().flat_map(|comparison| &comparison.operands);
                    operands.any(|operand| operand.as_column().is_some_and(|column| many.contains(column)))
                };
                let can_move =
                    matches!(split.role, Role::Inner) || matches!(split.role, Role::Padded) && on.iter().any(is_strict);
                if can_move && !on.iter().any(|predicate| predicate.reads_any(one)) {
                    let many = tree.add(Op::Outer(Padding::Left, on.clone()), [split.many, right]);
                    all.push(Split { many, ..split });
                }
            }
            all
        }
        (Op::Outer(Padding::Full, on), &[left, right]) => [(left, right), (right, left)]
            .map(|(many, one)| Split { many, one, on: on.clone(), role: Role::Full })
            .into(),
        (Op::Semi(kind, on), &[many, one]) => vec![Split { many, one, on, role: Role::Tested(kind) }],
        _ => Vec::new(),
    }
}

/// The many take the predicates that read nothing else.
fn joined(tree: &mut OpTree, many: Vec<NodeId>, one: NodeId, on: &[Expr], role: Role) -> Split {
    let columns: Columns = many.iter().flat_map(|input| tree[*input].columns.clone()).collect();
    let (local, on) = on.iter().cloned().partition(|predicate| predicate.columns.is_subset(&columns));
    Split { many: tree.join(many, local), one, on, role }
}

/// Whether the inputs can be joined with no cross product.
fn is_connected(tree: &OpTree, inputs: &[NodeId], on: &[Expr]) -> bool {
    let (mut reached, mut waiting) = (tree[inputs[0]].columns.clone(), inputs[1..].to_vec());
    loop {
        let is_next = |input: &NodeId| {
            tree.is_single_row(*input)
                || on.iter().any(|predicate| predicate.equates(&reached, &tree[*input].columns).is_some())
        };
        let Some(next) = waiting.iter().position(is_next) else { return waiting.is_empty() };
        reached.extend(tree[waiting.remove(next)].columns.iter().cloned());
    }
}
