//! Finds the hot keys that no pass has relieved: one change still reads all the rows behind such a key,
//! though few rows of the result come of them.

use crate::dvm::expr::JoinCondition;
use crate::dvm::logical::passes::statistics::{Estimates, Statistics};
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::operators::{Cliff, Context};
use crate::dvm::types::Columns;

/// Fewer rows than this are not worth a notice.
const MANY_ROWS: f64 = 1000.0;

pub fn find(context: &Context, statistics: Statistics) -> Vec<(NodeId, Cliff)> {
    let (tree, mut found) = (&context.tree, Vec::new());
    // A guess about a table that is still empty would only be noise.
    let known = |table: &_, name: &_| statistics(table, name).unless_guessed();
    for id in tree.reachable(context.root) {
        let (Op::Join(on) | Op::Outer(_, on) | Op::Filter(on)) = &tree[id].op else { continue };
        let (inputs, is_reduced) = (&tree[id].inputs, is_reduced(context, id));
        let changing = inputs.iter().filter(|input| tree.can_change(**input)).map(|input| &tree[*input].columns);
        for (one, many) in changing.chain([&tree[id].free]).flat_map(|one| inputs.iter().map(move |many| (one, *many)))
        {
            let on = Vec::from_iter(
                on.iter().filter(|test| test.reads_any(one) && test.reads_any(&tree[many].columns)).cloned(),
            );
            let condition = JoinCondition::new(one, &tree[many].columns, &on);
            let compared: Columns = condition
                .equalities
                .iter()
                .flat_map(|(test, _)| &test.operands)
                .flat_map(|operand| operand.columns.clone())
                .collect();
            let is_hot = || Estimates { tree, rows: many, statistics: &known }.hottest(&(&compared - one)) >= MANY_ROWS;
            let has_more = !one.is_subset(&compared) && one.is_disjoint(&tree[many].columns);
            if has_more
                && !compared.is_empty()
                && (is_reduced || !condition.rest.is_empty())
                && !has_state(context, many)
                && is_hot()
            {
                let effect = "read all the rows behind a hot key, when a row that they are matched with changes".into();
                found.push((
                    id,
                    Cliff { effect, remedy: Some("Aggregate those rows by the key in a subquery, and join that.") },
                ));
            }
        }
    }
    found
}

fn has_state(context: &Context, id: NodeId) -> bool {
    context.tree.reachable(id).iter().any(|id| matches!(context.tree[*id].op, Op::Aggregate(_) | Op::Window(_)))
}

/// Whether the node's rows go to a grouping.
fn is_reduced(context: &Context, id: NodeId) -> bool {
    context.readers_of(id).iter().any(|reader| match context.tree[*reader].op {
        Op::Aggregate(_) => true,
        Op::Map(_) | Op::Filter(_) | Op::Join(_) | Op::Outer(..) => is_reduced(context, *reader),
        _ => false,
    })
}
