//! A recursive CTE has no delta rule. It is printed whole, and run again when its tables change.

use super::{Lowered, Lowering, Output, no_rule};
use crate::dvm::sql::list;
use crate::dvm::tree::{Afresh, Op, Scan};
use crate::pg::lock::Lock;
use crate::pg::survey::{self, Obstacle};
use crate::pg::{Relation, is_builtin, node, text, volatility};
use pgrx::pg_sys::{self, CommonTableExpr, Node, NodeTag, RTEKind};
use std::collections::BTreeSet;

impl Lowering {
    /// The CTE belongs to the innermost scope.
    pub unsafe fn recursive(&mut self, cte: &CommonTableExpr) -> Lowered<Output> {
        let name = text::string(cte.ctename);
        let own: Vec<_> = (0..node::oids(cte.ctecoltypes).len()).map(|number| format!("column_{number}")).collect();
        // From a subquery, `*` leaves out the columns of SEARCH and CYCLE.
        let search = cte.search_clause.as_ref().map(|search| search.search_seq_column);
        let cycle =
            cte.cycle_clause.as_ref().into_iter().flat_map(|cycle| [cycle.cycle_mark_column, cycle.cycle_path_column]);
        let added = search.into_iter().chain(cycle).map(|column| text::quoted(&text::string(column)));
        // The server prints such marks with casts, which its grammar does not allow there.
        if cte.cycle_clause.as_ref().is_some_and(|cycle| cycle.cycle_mark_type != pg_sys::BOOLOID) {
            return no_rule("CYCLE with marks that are not boolean");
        }
        let aliases = if own.is_empty() { String::new() } else { format!(" r({})", list(&own)) };
        let mut sql = format!("SELECT {} FROM {}{aliases}", list(own.into_iter().chain(added)), text::quoted(&name));
        let (mut wanted, mut used) = (BTreeSet::from([name]), Vec::new());
        for scope in self.scopes.iter().rev() {
            let ctes = Self::needed_ctes(scope.query, &mut wanted);
            if !ctes.is_empty() {
                let with = node::make::<pg_sys::Query>(NodeTag::T_Query);
                (with.commandType, with.hasRecursive) = (pg_sys::CmdType::CMD_SELECT, (*scope.query).hasRecursive);
                with.jointree = pg_sys::makeFromExpr(std::ptr::null_mut(), std::ptr::null_mut());
                with.cteList = node::list(ctes.iter().copied());
                Self::check_printable(with)?;
                // With no targets, the query ends in SELECT.
                sql = format!("{} * FROM ({sql}) r", text::string(pg_sys::pg_get_querydef(with, false)));
                used.extend(ctes);
            }
        }
        let mut scans = Vec::new();
        for query in used.into_iter().flat_map(|cte| node::queries((*cte).ctequery)) {
            for entry in node::range_table(query)
                .into_iter()
                .filter(|entry| entry.rtekind == RTEKind::RTE_RELATION && entry.inFromCl)
            {
                let relation = Relation::open(entry.relid.to_u32(), Lock::AccessShare);
                let stored = survey::stored(&relation, &survey::selected(query, entry));
                let read = relation.attributes().into_iter().filter(|own| stored.contains(&own.number));
                let fields = read.map(|own| (self.tree.column(&own.ty()), own.name)).collect();
                let table = self.table(&relation, entry.inh);
                scans.push(self.tree.add(Op::Scan(Scan { table, fields }), []));
            }
        }
        let mut types: Vec<_> = node::oids(cte.ctecoltypes)
            .into_iter()
            .zip(node::integers(cte.ctecoltypmods))
            .zip(node::oids(cte.ctecolcollations))
            .collect();
        let plain = |oid| ((oid, -1), pg_sys::InvalidOid);
        if let Some(search) = cte.search_clause.as_ref() {
            types.push(plain(if search.search_breadth_first { pg_sys::RECORDOID } else { pg_sys::RECORDARRAYOID }));
        }
        if let Some(cycle) = cte.cycle_clause.as_ref() {
            types.extend([
                ((cycle.cycle_mark_type, cycle.cycle_mark_typmod), cycle.cycle_mark_collation),
                plain(pg_sys::RECORDARRAYOID),
            ]);
        }
        let mut columns = Vec::new();
        for ((oid, modifier), collation) in types {
            let ty = self.ty(oid, modifier, collation);
            columns.push(self.tree.column(&ty));
        }
        let why = Afresh::NoRule("a recursive CTE".into());
        let node = self.tree.add(Op::Opaque { sql, yields: columns.clone(), why }, scans);
        Ok(Output { node, columns, order: Vec::new() })
    }

    /// The query's CTEs that have a wanted name. Adds the names that those read.
    unsafe fn needed_ctes(query: *mut pg_sys::Query, wanted: &mut BTreeSet<String>) -> Vec<*mut CommonTableExpr> {
        loop {
            let before = wanted.len();
            let mut ctes = node::items::<CommonTableExpr>((*query).cteList);
            ctes.retain(|cte| wanted.contains(&text::string((**cte).ctename)));
            let entries =
                ctes.iter().flat_map(|cte| node::queries((**cte).ctequery)).flat_map(|query| node::range_table(query));
            wanted.extend(
                entries.filter(|entry| entry.rtekind == RTEKind::RTE_CTE).map(|entry| text::string(entry.ctename)),
            );
            if wanted.len() == before {
                return ctes;
            }
        }
    }

    unsafe fn check_printable(with: *mut pg_sys::Query) -> Lowered<()> {
        let root: *mut Node = with.cast();
        if volatility::reads_clock(root) {
            return Err(Obstacle::Clock("the clock, in a recursive CTE".into()));
        }
        if node::any(root, |node, depth| {
            node::cast::<pg_sys::Var>(node, NodeTag::T_Var).is_some_and(|var| var.varlevelsup + 1 >= depth)
        }) {
            return no_rule("a recursive CTE that reads an enclosing query");
        }
        // USING prints no operator, so a user's would be mistaken for the built-in one.
        let has_own_operator = |quals| {
            node::any(quals, |node, _| volatility::functions(node).into_iter().any(|function| !is_builtin(function)))
        };
        let misprints = |node, _| {
            node::cast::<pg_sys::JoinExpr>(node, NodeTag::T_JoinExpr)
                .is_some_and(|join| !join.usingClause.is_null() && has_own_operator(join.quals))
        };
        if node::any(root, misprints) {
            no_rule("a recursive CTE that joins USING a user-defined equality")
        } else {
            Ok(())
        }
    }
}
