//! A recursive CTE that has no delta rule is printed whole, and run again when its tables change.

use super::printable::hides_operator;
use super::{Lowered, Lowering, Output, no_rule};
use crate::dvm::logical::tree::{Afresh, NodeId, Op, Scan};
use crate::frontend::survey::stored_attributes;
use crate::frontend::volatility;
use crate::names::list;
use crate::pg::lock::Lock;
use crate::pg::node::{CommonTableExpr, EntryKind, JoinExpr, Node, Param, Query, RangeTblEntry, ValueType, Var};
use crate::pg::{Relation, oids, text};
use std::collections::BTreeSet;

/// The query's CTEs that have a wanted name. Adds the names that those read.
fn needed_ctes<'a>(query: Query<'a>, wanted: &mut BTreeSet<String>) -> Vec<CommonTableExpr<'a>> {
    loop {
        let before = wanted.len();
        let mut ctes = query.ctes();
        ctes.retain(|cte| wanted.contains(&cte.name()));
        let entries = ctes.iter().flat_map(|cte| cte.query().node().queries()).flat_map(Query::range_table);
        wanted.extend(entries.filter(|entry| entry.kind() == EntryKind::Cte).map(RangeTblEntry::cte_name));
        if wanted.len() == before {
            return ctes;
        }
    }
}

/// Fails unless the CTEs of `with` would mean the same as SQL that stands by itself.
fn check_printable(with: Node) -> Lowered<()> {
    if volatility::reads_clock(with) {
        return no_rule("the clock in this kind of recursive CTE");
    }
    let entries = with.queries().into_iter().flat_map(Query::range_table);
    if entries.into_iter().any(|entry| entry.is_barrier() || !entry.policies().is_empty()) {
        return no_rule("a policy or a security barrier in this kind of recursive CTE");
    }
    let is_argument = |node: Node| node.cast().is_some_and(Param::is_argument);
    if with.has_bodies()
        || with.any(|node, _| is_argument(node) || hides_operator(node) || volatility::parses_time(node))
    {
        return no_rule("a function or a conversion in this kind of recursive CTE");
    }
    if with.any(|node, depth| node.cast::<Var>().is_some_and(|var| var.levels_up() + 1 >= depth)) {
        return no_rule("a recursive CTE that reads an enclosing query");
    }
    // USING prints no operator, so a user's would be mistaken for the built-in one.
    let misprints = |join: JoinExpr| {
        join.has_using() && join.condition().is_some_and(|on| on.any(|node, _| volatility::calls_user_function(node)))
    };
    match with.any(|node, _| node.cast().is_some_and(misprints)) {
        true => no_rule("a recursive CTE that joins USING a user-defined equality"),
        false => Ok(()),
    }
}

/// The name and the type of each column that SEARCH and CYCLE add.
fn added_columns(cte: CommonTableExpr) -> Vec<(String, ValueType)> {
    let mut columns = Vec::new();
    if let Some(search) = cte.search() {
        let ty = if search.is_breadth_first() { oids::RECORD } else { oids::RECORD_ARRAY };
        columns.push((search.sequence_column(), ValueType::plain(ty)));
    }
    if let Some(cycle) = cte.cycle() {
        columns.push((cycle.mark_column(), cycle.mark_type()));
        columns.push((cycle.path_column(), ValueType::plain(oids::RECORD_ARRAY)));
    }
    columns
}

impl<'a> Lowering<'a> {
    /// The CTE belongs to the innermost scope.
    pub fn printed_whole(&mut self, cte: CommonTableExpr<'a>) -> Lowered<Output> {
        // The server prints such marks with casts, which its grammar does not allow there.
        if cte.cycle().is_some_and(|cycle| cycle.mark_type().oid != oids::BOOL) {
            return no_rule("CYCLE with marks that are not boolean");
        }
        let (declared, added) = (cte.column_types(), added_columns(cte));
        let names: Vec<_> = (0..declared.len()).map(|number| format!("column_{number}")).collect();
        let aliases = if names.is_empty() { String::new() } else { format!(" r({})", list(&names)) };
        // From a subquery, `*` leaves out the columns of SEARCH and CYCLE.
        let targets = list(names.into_iter().chain(added.iter().map(|(name, _)| text::quoted(name))));
        let mut sql = format!("SELECT {targets} FROM {}{aliases}", text::quoted(&cte.name()));
        let (mut wanted, mut used) = (BTreeSet::from([cte.name()]), Vec::new());
        for scope in self.scopes.iter().rev() {
            let ctes = needed_ctes(scope.query, &mut wanted);
            if !ctes.is_empty() {
                let with = scope.query.with_only(&ctes);
                check_printable(with.node())?;
                // With no targets, the query ends in SELECT.
                sql = format!("{} * FROM ({sql}) r", with.sql());
                used.extend(ctes);
            }
        }
        let queries = used.into_iter().flat_map(|cte| cte.query().node().queries());
        let scans: Vec<_> = queries.flat_map(|query| self.scans_of(query)).collect();
        let mut columns = Vec::new();
        for ty in declared.into_iter().chain(added.into_iter().map(|(_, ty)| ty)) {
            let ty = self.ty(ty);
            columns.push(self.tree.column(&ty));
        }
        let why = Afresh::NoRule("a recursive CTE that groups, limits or sorts each level".into());
        let node = self.tree.add(Op::Opaque { sql, yields: columns.clone(), why }, scans);
        Ok(Output { node, columns, order: Vec::new() })
    }

    /// A scan of what the query itself reads of each of its tables.
    fn scans_of(&mut self, query: Query<'a>) -> Vec<NodeId> {
        let mut entries = query.range_table();
        entries.retain(|entry| entry.kind() == EntryKind::Relation && entry.is_in_from());
        let scan = |entry: RangeTblEntry<'a>| {
            let relation = Relation::open(entry.relation(), Lock::AccessShare);
            let stored = stored_attributes(&relation, &query.selected_attributes(entry));
            let read = relation.attributes().into_iter().filter(|attribute| stored.contains(&attribute.number));
            let fields = read.map(|attribute| (self.tree.column(&attribute.ty()), attribute.name)).collect();
            let table = self.table(&relation, entry.with_children());
            self.tree.add(Op::Scan(Scan { table, fields }), [])
        };
        entries.into_iter().map(scan).collect()
    }
}
