//! Lowers UNION, INTERSECT and EXCEPT.

use super::{Lowered, Lowering};
use crate::dvm::logical::set_operation::SetOperation;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::types::Column;
use crate::pg;
use crate::pg::node::{Node, Query, RangeTblRef, SetOperationStmt, SetOperator};

/// The sides of a set operation. A chain of unions of the same types is one union.
fn sides(operation: SetOperationStmt<'_>) -> Vec<Node<'_>> {
    let (mut found, mut waiting) = (Vec::new(), vec![operation.right(), operation.left()]);
    while let Some(item) = waiting.pop() {
        match item.cast::<SetOperationStmt>() {
            Some(inner)
                if [operation.operator(), inner.operator()] == [SetOperator::Union; 2]
                    && (inner.is_all() || !operation.is_all())
                    && inner.type_oids() == operation.type_oids()
                    && inner.collations() == operation.collations() =>
            {
                waiting.extend([inner.right(), inner.left()]);
            }
            _ => found.push(item),
        }
    }
    found
}

impl<'a> Lowering<'a> {
    /// The query's targets refer to its leftmost branch, and mean the result.
    pub fn set_operations(&mut self, query: Query<'a>, root: Node<'a>) -> Lowered<NodeId> {
        let (rows, columns) = self.set_operation(root)?;
        self.computed.extend(query.targets().into_iter().map(|target| target.value()).zip(columns));
        Ok(rows)
    }

    pub fn set_operation(&mut self, item: Node<'a>) -> Lowered<(NodeId, Vec<Column>)> {
        pg::check_stack_depth();
        let Some(operation) = item.cast::<SetOperationStmt>() else {
            let index = item.cast::<RangeTblRef>().expect("any other side is a subquery").entry();
            let subquery = self.scope().query.entry(index).subquery();
            return self.query(subquery).map(|output| (output.node, output.columns));
        };
        let types: Vec<_> = operation.column_types().into_iter().map(|ty| self.stored_type(ty)).collect();
        let mut branches = Vec::new();
        for side in sides(operation) {
            let (mut rows, columns) = self.set_operation(side)?;
            let columns = self.converted(&mut rows, &columns, &types);
            branches.push((rows, columns));
        }
        let kind = match (operation.operator(), operation.is_all()) {
            (SetOperator::Union, is_all) => {
                let (rows, columns) = self.tree.union(branches);
                return Ok((if is_all { rows } else { self.tree.distinct(rows, columns.clone()) }, columns));
            }
            (SetOperator::Intersect, false) => SetOperation::Intersect,
            (SetOperator::Intersect, true) => SetOperation::IntersectAll,
            (SetOperator::Except, false) => SetOperation::Except,
            (SetOperator::Except, true) => SetOperation::ExceptAll,
        };
        Ok(self.tree.set_operation(kind, branches.try_into().expect("it has two sides")))
    }
}
