//! Lowers the items of FROM.

use super::{Lowered, Lowering, Output, no_rule};
use crate::dvm::expr::{Column, Expr};
use crate::dvm::sql::{identifier, list};
use crate::dvm::tree::{Match, NodeId, Op, Padding, Scan, Table};
use crate::pg::lock::Lock;
use crate::pg::{Relation, node, relation, survey, text};
use pgrx::pg_sys::{self, JoinType, Node, NodeTag, RTEKind, RangeTblEntry, Var};
use std::rc::Rc;

/// The range table indexes within an item of FROM.
unsafe fn indexes(item: *mut Node) -> Vec<i32> {
    match node::cast::<pg_sys::JoinExpr>(item, NodeTag::T_JoinExpr) {
        Some(join) => [indexes(join.larg), indexes(join.rarg), vec![join.rtindex]].concat(),
        None => vec![(*item.cast::<pg_sys::RangeTblRef>()).rtindex],
    }
}

/// Whether an expression reads one of these range table entries of its own query.
unsafe fn reads(expression: *mut Node, indexes: &[i32]) -> bool {
    node::any(expression, |node, depth| {
        node::cast::<Var>(node, NodeTag::T_Var)
            .is_some_and(|var| var.varlevelsup == depth && indexes.contains(&var.varno))
    })
}

impl Lowering {
    /// FROM and WHERE.
    pub unsafe fn join_tree(&mut self, from: &pg_sys::FromExpr) -> Lowered<NodeId> {
        let items = node::items::<Node>(from.fromlist);
        let mut rows = self.tree.unit();
        for item in &items {
            let next = self.item(*item)?;
            rows = self.tree.lateral(rows, next, false, Vec::new());
        }
        if items.len() != 1 || node::tag(items[0]) != NodeTag::T_RangeTblRef {
            self.scope().order.clear();
        }
        self.restrict(rows, from.quals)
    }

    unsafe fn item(&mut self, item: *mut Node) -> Lowered<NodeId> {
        pg_sys::check_stack_depth();
        let (index, rows) = match node::cast::<pg_sys::JoinExpr>(item, NodeTag::T_JoinExpr) {
            Some(join) => (join.rtindex, self.join(join)?),
            None => {
                let index = (*item.cast::<pg_sys::RangeTblRef>()).rtindex;
                (index, self.range_entry(index)?)
            }
        };
        self.add_whole_row(index, rows)
    }

    unsafe fn join(&mut self, join: &pg_sys::JoinExpr) -> Lowered<NodeId> {
        let (mut items, mut sides) = ([join.larg, join.rarg], [self.item(join.larg)?, self.item(join.rarg)?]);
        if join.jointype == JoinType::JOIN_INNER {
            let joined = self.tree.lateral(sides[0], sides[1], false, Vec::new());
            return self.restrict(joined, join.quals);
        }
        if join.jointype == JoinType::JOIN_RIGHT {
            items.reverse();
            sides.reverse();
        }
        // A subquery or the clock in ON becomes a column of the one side that it reads.
        let (mut on, mut two_sided) = (Vec::new(), Vec::new());
        for conjunct in super::predicate::conjuncts(join.quals) {
            match items.map(|item| reads(conjunct, &indexes(item))) {
                [true, true] if !super::predicate::is_plain(conjunct) => two_sided.push(conjunct),
                [_, side] => on.push(self.condition(conjunct, &mut sides[usize::from(side)])?),
            }
        }
        // The server has no plan for a full join on anything but an equality.
        let [left, right] = sides.map(|side| &self.tree[side].columns);
        let has_equality =
            on.iter().any(|predicate| predicate.equates(left, right).is_some_and(|own| own.0.local_time.is_none()));
        if join.jointype == JoinType::JOIN_FULL && two_sided.is_empty() && has_equality {
            return Ok(self.tree.add(Op::Outer(Padding::Full, on), sides));
        }
        let mut partners =
            |side: usize| two_sided.iter().try_fold(sides[side], |rows, conjunct| self.restrict(rows, *conjunct));
        let (of_left, of_right) =
            (partners(1)?, (join.jointype == JoinType::JOIN_FULL).then(|| partners(0)).transpose()?);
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

    unsafe fn range_entry(&mut self, index: i32) -> Lowered<NodeId> {
        let query = self.scope().query;
        let entry = node::range_entry(query, index);
        let output = match entry.rtekind {
            RTEKind::RTE_RELATION => return self.scan(entry, index),
            RTEKind::RTE_SUBQUERY => self.query(entry.subquery)?,
            RTEKind::RTE_CTE => self.cte(entry)?,
            RTEKind::RTE_FUNCTION | RTEKind::RTE_VALUES | RTEKind::RTE_TABLEFUNC => {
                return self.generator(entry, index);
            }
            _ => return no_rule("this kind of FROM item"),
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
            let name = |number: &i16| Some(attributes.iter().find(|own| own.number == *number)?.name.clone());
            let is_not_null = |number: &i16| attributes.iter().any(|own| own.number == *number && own.is_not_null);
            let mut unique: Vec<_> =
                indexes.iter().filter(|index| index.is_key() && index.keys.iter().all(is_not_null)).collect();
            unique.sort_by_key(|index| (!index.is_identity, &index.keys));
            let derived = key_of(table.oid())
                .and_then(|key| key.iter().map(|n| Some(attributes.get(*n)?.name.clone())).collect());
            let keys =
                derived.into_iter().chain(unique.iter().map(|index| index.keys.iter().filter_map(name).collect()));
            let indexed =
                indexes.iter().filter(|index| index.is_complete).filter_map(|index| name(&index.keys[0])).collect();
            Rc::new(Table {
                oid: table.oid(),
                name: relation::name(table.oid()),
                only: !with_children,
                keys: keys.collect(),
                indexed,
            })
        };
        self.tables.entry((table.oid(), with_children)).or_insert_with(describe).clone()
    }

    unsafe fn scan(&mut self, entry: &mut RangeTblEntry, index: i32) -> Lowered<NodeId> {
        let relation = Relation::open(entry.relid.to_u32(), Lock::AccessShare);
        let (table, selected) = (self.table(&relation, entry.inh), survey::selected(self.scope().query, entry));
        let (stored, attributes) = (survey::stored(&relation, &selected), relation.attributes());
        let mut fields = Vec::new();
        let is_key = |name: &String| table.keys.first().is_some_and(|key| key.contains(name));
        for attribute in attributes.iter().filter(|own| stored.contains(&own.number) || is_key(&own.name)) {
            let column = self.tree.column(&attribute.ty());
            self.scope().columns.insert((index, attribute.number), column.clone());
            fields.push((column, attribute.name.clone()));
        }
        let mut rows = self.tree.add(Op::Scan(Scan { table, fields }), []);
        for attribute in
            attributes.iter().filter(|own| own.is_virtual && (selected.contains(&0) || selected.contains(&own.number)))
        {
            let expression = pg_sys::build_column_default(relation.raw, attribute.number.into());
            node::walk(expression, |node, _| {
                node::cast::<Var>(node, NodeTag::T_Var).into_iter().for_each(|var| var.varno = index);
                true
            });
            let bound = self.bind(expression, &mut rows)?;
            let value = self.convert(bound, &attribute.ty());
            let column = self.tree.compute(&mut rows, value);
            self.scope().columns.insert((index, attribute.number), column);
        }
        Ok(rows)
    }

    /// A CTE is lowered once, and each reader sees it under names of its own.
    unsafe fn cte(&mut self, entry: &RangeTblEntry) -> Lowered<Output> {
        let name = text::string(entry.ctename);
        let shared = self.levels_up(entry.ctelevelsup, |this| {
            if let Some(known) = this.scope().ctes.get(&name) {
                return Ok(known.clone());
            }
            let ctes = node::each::<pg_sys::CommonTableExpr>((*this.scope().query).cteList);
            let cte = ctes.into_iter().find(|cte| text::string(cte.ctename) == name).expect("the parser found the CTE");
            let output = if cte.cterecursive { this.recursive(cte)? } else { this.query(cte.ctequery.cast())? };
            this.scope().ctes.insert(name.clone(), output.clone());
            Ok(output)
        })?;
        let ordinals = self.ordinals_of(shared.node);
        let all = shared.columns.iter().chain(shared.order.iter().map(|key| &key.column)).chain(&ordinals);
        let (node, mut columns) = self.tree.union(vec![(shared.node, all.cloned().collect())]);
        self.ordinals.extend(columns.split_off(columns.len() - ordinals.len()));
        let mut order = shared.order;
        order.iter_mut().zip(columns.split_off(shared.columns.len())).for_each(|(key, column)| key.column = column);
        Ok(Output { node, columns, order })
    }

    /// Functions, VALUES and XMLTABLE. Subqueries in their arguments are evaluated first.
    unsafe fn generator(&mut self, entry: &mut RangeTblEntry, index: i32) -> Lowered<NodeId> {
        let (mut arguments, mut reads) = (self.tree.unit(), Vec::new());
        let mut print = |this: &mut Self, node: *mut Node| {
            let bound = this.bind(node, &mut arguments)?;
            let (sql, columns) = this.print(bound);
            reads.extend(columns);
            Ok(sql)
        };
        let sql = if entry.rtekind == RTEKind::RTE_VALUES {
            let mut row =
                |row| node::items(row).into_iter().map(|value| print(self, value)).collect::<Lowered<Vec<_>>>();
            let rows =
                node::items(entry.values_lists).into_iter().map(|values| Ok(format!("({})", list(row(values)?))));
            format!("VALUES {}", list(rows.collect::<Lowered<Vec<_>>>()?))
        } else if entry.rtekind == RTEKind::RTE_TABLEFUNC {
            format!("SELECT * FROM {} f", print(self, entry.tablefunc.cast())?)
        } else {
            let mut calls = Vec::new();
            for function in node::each::<pg_sys::RangeTblFunction>(entry.functions) {
                let sql = print(self, function.funcexpr)?;
                calls.push(self.function_item(function, sql));
            }
            format!(
                "SELECT * FROM ROWS FROM ({}){} f",
                list(calls),
                if entry.funcordinality { " WITH ORDINALITY" } else { "" }
            )
        };
        let mut yields = Vec::new();
        for (_, var) in node::expand(entry, index) {
            let column = self.column_for(var);
            self.scope().columns.insert((index, (*var.cast::<Var>()).varattno), column.clone());
            yields.push(column);
        }
        let is_constant = reads.is_empty() || entry.rtekind == RTEKind::RTE_VALUES;
        let rows = self.tree.add(Op::Generate { sql, yields, reads: reads.into_iter().collect() }, []);
        let rows = if is_constant { rows } else { self.numbered(rows) };
        Ok(self.tree.lateral(arguments, rows, false, Vec::new()))
    }

    unsafe fn function_item(&mut self, function: &pg_sys::RangeTblFunction, sql: String) -> String {
        let call = node::cast::<pg_sys::FuncExpr>(function.funcexpr, NodeTag::T_FuncExpr);
        if call.is_none_or(|call| call.funcformat != pg_sys::CoercionForm::COERCE_EXPLICIT_CALL) {
            return format!("CAST({sql} AS {})", self.type_of(function.funcexpr).sql);
        }
        let types = node::oids(function.funccoltypes)
            .into_iter()
            .zip(node::integers(function.funccoltypmods))
            .zip(node::oids(function.funccolcollations));
        let columns =
            node::strings(function.funccolnames).into_iter().zip(types).map(|(name, ((oid, modifier), collation))| {
                let ty = self.ty(oid, modifier, collation);
                format!("{} {}{}", identifier(&name), ty.sql, ty.collate)
            });
        Some(list(columns))
            .filter(|columns| !columns.is_empty())
            .map_or(sql.clone(), |columns| format!("{sql} AS ({columns})"))
    }

    /// Makes the entry's whole row a column, if the query reads it. An outer join then pads it.
    ///
    /// No table can hold an anonymous record, so a flag stands in for one until `whole_record`.
    unsafe fn add_whole_row(&mut self, index: i32, mut rows: NodeId) -> Lowered<NodeId> {
        let (query, mut whole) = (self.scope().query, None);
        node::walk(query.cast(), |node, depth| {
            let var = node::cast::<Var>(node, NodeTag::T_Var);
            whole = whole.or(var
                .filter(|var| (var.varno, var.varattno, var.varlevelsup + 1) == (index, 0, depth))
                .map(|_| node));
            whole.is_none()
        });
        let Some(whole) = whole else { return Ok(rows) };
        let column = match pg_sys::exprType(whole) == pg_sys::RECORDOID {
            true => self.tree.compute(&mut rows, self.tree.truth()),
            false => self.named_row(whole, node::expand(node::range_entry(query, index), index), &mut rows)?,
        };
        self.scope().columns.insert((index, 0), column);
        Ok(rows)
    }

    /// The whole row that `var` means, or NULL where an outer join has padded its flag.
    pub unsafe fn whole_record(&mut self, var: &Var, flag: &Column, input: &mut NodeId) -> Lowered<Column> {
        let fields = node::expand(node::range_entry(self.scope().query, var.varno), var.varno);
        let row = self.named_row(std::ptr::from_ref(var).cast_mut().cast(), fields, input)?;
        let padded = Expr::new(format_args!("CASE WHEN {flag} THEN {row} END"), &row.ty, [flag, &row]);
        Ok(self.tree.compute(input, padded))
    }

    /// Makes a column of `row`, out of its fields. `ROW()` alone would lose their names.
    pub unsafe fn named_row(
        &mut self,
        row: *mut Node,
        fields: Vec<(String, *mut Node)>,
        input: &mut NodeId,
    ) -> Lowered<Column> {
        let columns = fields.iter().map(|(_, field)| self.compute(*field, input)).collect::<Lowered<Vec<_>>>()?;
        let ty = self.type_of(row);
        let named = fields.iter().zip(&columns).map(|((name, _), column)| format!("{column} AS {}", identifier(name)));
        let sql = match pg_sys::exprType(row) == pg_sys::RECORDOID {
            true => format!("SELECT r.*::record FROM (SELECT {}) r", list(named)),
            false => format!("ROW({})::{}", list(&columns), ty.sql),
        };
        Ok(self.tree.compute(input, Expr::new(sql, &ty, &columns)))
    }
}
