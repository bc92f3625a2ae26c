//! Lowers the items of FROM.

use super::predicate::{conjuncts, is_plain};
use super::{Lowered, Lowering, Output, no_rule};
use crate::dvm::logical::tree::{Match, NodeId, Op, Padding, Scan, Table};
use crate::frontend::survey::stored_attributes;
use crate::pg::lock::Lock;
use crate::pg::node::{EntryKind, FromExpr, FromItem, JoinExpr, JoinKind, Node, RangeTblEntry, Var};
use crate::pg::{self, Relation, relation};
use crate::timescaledb;
use std::rc::Rc;

/// A table of at most this many pages needs no index.
const TINY_PAGES: u32 = 8;

/// The range table indexes within an item of FROM.
fn entries_in(item: FromItem) -> Vec<i32> {
    match item {
        FromItem::Join(join) => [entries_in(join.left()), entries_in(join.right()), vec![join.entry()]].concat(),
        FromItem::Entry(reference) => vec![reference.entry()],
    }
}

/// Whether an expression reads one of these range table entries of its own query.
fn reads(expression: Node, entries: &[i32]) -> bool {
    expression.any(|node, depth| {
        node.cast::<Var>().is_some_and(|var| var.levels_up() == depth && entries.contains(&var.entry()))
    })
}

impl<'a> Lowering<'a> {
    /// FROM and WHERE.
    pub fn join_tree(&mut self, from: FromExpr<'a>) -> Lowered<NodeId> {
        let items = from.items();
        let mut rows = self.tree.unit();
        for item in &items {
            let next = self.item(*item)?;
            rows = self.tree.lateral(rows, next, false, Vec::new());
        }
        if !matches!(items[..], [FromItem::Entry(_)]) {
            self.scope().order.clear();
        }
        self.restrict(rows, from.condition())
    }

    fn item(&mut self, item: FromItem<'a>) -> Lowered<NodeId> {
        pg::check_stack_depth();
        let (index, rows) = match item {
            FromItem::Join(join) => (join.entry(), self.join(join)?),
            FromItem::Entry(reference) => (reference.entry(), self.range_entry(reference.entry())?),
        };
        self.add_whole_row(index, rows)
    }

    fn join(&mut self, join: JoinExpr<'a>) -> Lowered<NodeId> {
        let mut items = [join.left(), join.right()];
        let mut sides = [self.item(items[0])?, self.item(items[1])?];
        if join.kind() == JoinKind::Inner {
            let joined = self.tree.lateral(sides[0], sides[1], false, Vec::new());
            return self.restrict(joined, join.condition());
        }
        if join.kind() == JoinKind::Right {
            items.reverse();
            sides.reverse();
        }
        // A subquery or the clock in ON becomes a column of the one side that it reads.
        let (mut on, mut two_sided) = (Vec::new(), Vec::new());
        for conjunct in join.condition().into_iter().flat_map(conjuncts) {
            match items.map(|item| reads(conjunct, &entries_in(item))) {
                [true, true] if !is_plain(conjunct) => two_sided.push(conjunct),
                [_, side] => on.push(self.condition(conjunct, &mut sides[usize::from(side)])?),
            }
        }
        // The server has no plan for a full join on anything but an equality.
        let ([left, right], is_full) = (sides.map(|side| &self.tree[side].columns), join.kind() == JoinKind::Full);
        let mut equalities = on.iter().filter_map(|predicate| predicate.equates(left, right));
        if is_full && two_sided.is_empty() && equalities.any(|(comparison, _)| comparison.local_time.is_none()) {
            return Ok(self.tree.add(Op::Outer(Padding::Full, on), sides));
        }
        let mut partners =
            |side: usize| two_sided.iter().try_fold(sides[side], |rows, conjunct| self.restrict(rows, Some(*conjunct)));
        let (of_left, of_right) = (partners(1)?, is_full.then(|| partners(0)).transpose()?);
        let left_join = self.tree.lateral(sides[0], of_left, true, on.clone());
        let Some(of_right) = of_right else { return Ok(left_join) };
        let unmatched = self.tree.semi(Match::Anti, sides[1], of_right, on);
        let columns = Vec::from_iter(&self.tree[sides[0]].columns | &self.tree[sides[1]].columns);
        let padded = self.tree.pad(unmatched, &columns);
        let (rows, renamed) = self.tree.union(vec![(left_join, columns.clone()), padded]);
        for column in self.scope().columns.values_mut() {
            *column = columns.binary_search(column).map_or(column.clone(), |position| renamed[position].clone());
        }
        Ok(rows)
    }

    fn range_entry(&mut self, index: i32) -> Lowered<NodeId> {
        let entry = self.scope().query.entry(index);
        let output = match entry.kind() {
            EntryKind::Relation => return self.scan(entry, index),
            EntryKind::Subquery if entry.is_barrier() => {
                let output = self.query(entry.subquery())?;
                Output { node: self.tree.add(Op::Barrier, [output.node]), ..output }
            }
            EntryKind::Subquery => self.query(entry.subquery())?,
            EntryKind::Cte => self.cte(entry)?,
            EntryKind::Functions | EntryKind::Values | EntryKind::TableFunction => return self.generator(entry, index),
            EntryKind::Join | EntryKind::Other => return no_rule("this kind of FROM item"),
        };
        let scope = self.scope();
        scope.columns.extend((1..).zip(output.columns).map(|(number, column)| ((index, number), column)));
        scope.order = output.order;
        Ok(output.node)
    }

    pub fn table(&mut self, table: &Relation, with_children: bool) -> Rc<Table> {
        let key_of = self.key_of;
        let describe = || {
            let (attributes, indexes) = (table.attributes(), table.indexes());
            let attribute = |number: &i16| attributes.iter().find(|attribute| attribute.number == *number);
            let name = |number: &i16| Some(attribute(number)?.name.clone());
            let is_not_null = |number: &i16| attribute(number).is_some_and(|attribute| attribute.is_not_null);
            let mut unique: Vec<_> =
                indexes.iter().filter(|index| index.is_key() && index.keys.iter().all(is_not_null)).collect();
            unique.sort_by_key(|index| (!index.is_identity, &index.keys));
            let derived = key_of(table.oid())
                .and_then(|key| key.iter().map(|position| Some(attributes.get(*position)?.name.clone())).collect());
            let keys =
                derived.into_iter().chain(unique.iter().map(|index| index.keys.iter().filter_map(name).collect()));
            // Its plan must not change as it gets its first chunk.
            let is_hypertable = timescaledb::is_hypertable(table.oid());
            let spans_children = !with_children || !table.has_storage() || !table.may_have_children() && !is_hypertable;
            let enforced =
                unique.iter().find(|index| spans_children && index.is_immediate && table.is_in_default_order(index));
            let indexed =
                indexes.iter().filter(|index| index.is_complete).filter_map(|index| name(&index.keys[0])).collect();
            let btrees = indexes.iter().filter(|index| index.is_btree && index.is_complete);
            Rc::new(Table {
                oid: table.oid(),
                name: relation::name(table.oid()),
                only: !with_children,
                keys: keys.collect(),
                enforced_key: enforced.iter().flat_map(|index| &index.keys).filter_map(name).collect(),
                indexed,
                btrees: btrees.map(|index| index.keys.iter().map_while(name).collect()).collect(),
                has_expression_index: indexes.iter().any(|index| index.is_complete && index.keys[0] == 0),
                is_tiny: table.has_storage() && !is_hypertable && table.pages() <= TINY_PAGES,
            })
        };
        self.tables.entry((table.oid(), with_children)).or_insert_with(describe).clone()
    }

    fn scan(&mut self, entry: RangeTblEntry<'a>, index: i32) -> Lowered<NodeId> {
        let relation = Relation::open(entry.relation(), Lock::AccessShare);
        let table = self.table(&relation, entry.with_children());
        let selected = self.scope().query.selected_attributes(entry);
        let (stored, attributes) = (stored_attributes(&relation, &selected), relation.attributes());
        let mut fields = Vec::new();
        let is_key = |name: &String| table.keys.first().is_some_and(|key| key.contains(name));
        for attribute in
            attributes.iter().filter(|attribute| stored.contains(&attribute.number) || is_key(&attribute.name))
        {
            let column = self.tree.column(&attribute.ty());
            self.scope().columns.insert((index, attribute.number), column.clone());
            fields.push((column, attribute.name.clone()));
        }
        let mut rows = self.tree.add(Op::Scan(Scan { table, fields }), []);
        let is_selected = |number: i16| selected.contains(&0) || selected.contains(&number);
        for attribute in attributes.iter().filter(|attribute| attribute.is_virtual && is_selected(attribute.number)) {
            let expression = self.memory.generation_expression(&relation, attribute.number, index);
            let bound = self.bind(expression, &mut rows)?;
            let value = self.convert(bound, &attribute.ty());
            let column = self.tree.compute(&mut rows, value);
            self.scope().columns.insert((index, attribute.number), column);
        }
        for policy in entry.policies() {
            rows = self.restrict(rows, Some(policy))?;
            rows = self.tree.add(Op::Barrier, [rows]);
        }
        Ok(rows)
    }

    /// A CTE is lowered once, and if it has several readers, each sees it under names of its own.
    fn cte(&mut self, entry: RangeTblEntry<'a>) -> Lowered<Output> {
        let name = entry.cte_name();
        let mut is_only_reader = false;
        let shared = self.levels_up(entry.cte_levels_up(), |this| {
            if let Some(known) = this.scope().ctes.get(&name) {
                return Ok(known.clone());
            }
            let cte = this.scope().query.ctes().into_iter().find(|cte| cte.name() == name);
            let cte = cte.expect("the parser found the CTE");
            let output = if cte.is_recursive() { this.recursive(cte)? } else { this.query(cte.query())? };
            this.scope().ctes.insert(name.clone(), output.clone());
            is_only_reader = cte.readers() == 1 && entry.cte_levels_up() == 0;
            Ok(output)
        })?;
        // The recursive term has to pass the level on.
        if is_only_reader || entry.is_self_reference() {
            return Ok(shared);
        }
        let ordinals = self.ordinals_of(shared.node);
        let all = shared.columns.iter().chain(shared.order.iter().map(|key| &key.column)).chain(&ordinals);
        let (node, mut columns) = self.tree.union(vec![(shared.node, all.cloned().collect())]);
        self.ordinals.extend(columns.split_off(columns.len() - ordinals.len()));
        let mut order = shared.order;
        order.iter_mut().zip(columns.split_off(shared.columns.len())).for_each(|(key, column)| key.column = column);
        Ok(Output { node, columns, order })
    }
}
