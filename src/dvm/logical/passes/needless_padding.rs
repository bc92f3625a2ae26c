//! Makes an inner join of a left join whose padded rows a comparison above it would drop. The comparison
//! can then find the rows, as in `at = (SELECT max(at) …)` once that is decorrelated.
//!
//! Precondition: an operand is a plain column of the padded side, and only projections lie between.

use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op, OpTree, Padding};

pub fn replace(tree: &mut OpTree, id: NodeId) -> Option<NodeId> {
    let (op, inputs) = (tree[id].op.clone(), tree[id].inputs.clone());
    let (Op::Filter(on) | Op::Join(on)) = &op else { return None };
    let tests = Vec::from_iter(
        on.iter().filter(|test| test.comparison.as_ref().is_some_and(|test| test.local_time.is_none())).cloned(),
    );
    let reduced = Vec::from_iter(inputs.iter().map(|input| reduced(tree, *input, tests.clone()).unwrap_or(*input)));
    (reduced != inputs).then(|| tree.add(op, reduced))
}

/// All of the node's rows that pass the comparisons, if it can do without some others.
fn reduced(tree: &mut OpTree, id: NodeId, tests: Vec<Expr>) -> Option<NodeId> {
    let (op, inputs) = (tree[id].op.clone(), tree[id].inputs.clone());
    match op {
        _ if !tree[id].free.is_empty() => None,
        Op::Map(computed) => {
            let unaliased = |test: Expr, side: usize| {
                let comparison = test.comparison.as_ref().expect("it is a comparison");
                let alias = computed.iter().find(|(column, _)| comparison.operands[side].sql == column.to_string());
                let source =
                    alias.filter(|(column, expr)| expr.as_column().is_some_and(|source| source.ty == column.ty));
                source.map_or(test.clone(), |(_, source)| comparison.with_operand(side, source.clone(), &test.ty))
            };
            let tests = tests.into_iter().map(|test| (0..2).fold(test, unaliased)).collect();
            let input = reduced(tree, inputs[0], tests)?;
            Some(tree.add(Op::Map(computed), [input]))
        }
        Op::Outer(Padding::Left, mut on) => {
            let [left, right] = [0, 1].map(|side| &tree[inputs[side]].columns);
            let rejects_padding = |test: &Expr| {
                let mut operands = test.comparison.iter().flat_map(|comparison| &comparison.operands);
                operands.any(|operand| operand.as_column().is_some_and(|column| right.contains(column)))
            };
            tests.iter().any(rejects_padding).then_some(())?;
            on.extend(tests.into_iter().filter(|test| !test.may_fail() && test.compares(left, right).is_some()));
            Some(tree.join(inputs, on))
        }
        _ => None,
    }
}
