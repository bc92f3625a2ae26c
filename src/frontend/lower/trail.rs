//! SEARCH and CYCLE. Their arrays of records would take much room, so a path is kept as one array for
//! each of its columns, and is put together only where the query reads it.

use super::{Lowering, Output};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, OpTree};
use crate::dvm::types::{Column, Type};
use crate::names::{joined, list};
use crate::pg::node::{CommonTableExpr, ValueType};
use crate::pg::{lookup, oids};
use std::rc::Rc;

/// Each array with the position of the CTE's column whose values it holds.
type Path = Vec<(Column, usize)>;

enum Search {
    /// The level, and then the columns of the order.
    Breadth(Vec<Column>),
    Depth(Path),
}

struct Cycle {
    mark: Column,
    /// Its value in a row that closes a cycle, and in any other.
    values: [Expr; 2],
    path: Path,
}

/// What a recursive CTE's rows keep of the way to them.
pub struct Trail {
    search: Option<Search>,
    cycle: Option<Cycle>,
}

fn positions(cte: CommonTableExpr, names: Vec<String>) -> Vec<usize> {
    let all = cte.column_names();
    names.iter().filter_map(|name| all.iter().position(|known| known == name)).collect()
}

impl Trail {
    /// Whether the columns of the paths have arrays that take and give them as they are.
    pub fn is_supported(cte: CommonTableExpr, types: &[Rc<Type>]) -> bool {
        let searched = cte.search().filter(|search| !search.is_breadth_first()).map(|search| search.columns());
        let names = searched.into_iter().chain(cte.cycle().map(|cycle| cycle.columns())).flatten().collect();
        let is_scalar = |ty: &Type| {
            ty.sortable
                && !ty.is_domain
                && lookup::contained_types(ty.oid).len() == 1
                && lookup::array_type(ty.oid).is_some()
        };
        let is_packed = |position: usize| types[position].packs.is_some();
        let all =
            cte.search().map(|search| search.columns()).into_iter().chain(cte.cycle().map(|cycle| cycle.columns()));
        !positions(cte, all.flatten().collect()).into_iter().any(is_packed)
            && positions(cte, names).into_iter().all(|position| is_scalar(&types[position]))
    }

    fn searched(&self) -> &[(Column, usize)] {
        if let Some(Search::Depth(path)) = &self.search { path } else { &[] }
    }

    /// Those that are stored.
    pub fn columns(&self) -> Vec<Column> {
        let cycle = self
            .cycle
            .iter()
            .flat_map(|cycle| [&cycle.mark].into_iter().chain(cycle.path.iter().map(|(array, _)| array)));
        self.searched().iter().map(|(array, _)| array).chain(cycle).cloned().collect()
    }

    /// Their values in a new row.
    pub fn after(&self, row: &[Column], has_parent: bool) -> Vec<Expr> {
        let extended = |(array, position): &(Column, usize)| {
            let (value, Type { sql: ty, collate, .. }) = (&row[*position], &*array.ty);
            match has_parent {
                true => {
                    Expr::new(format_args!("array_append({array}, {value})::{ty}{collate}"), &array.ty, [array, value])
                }
                false => Expr::new(format_args!("ARRAY[{value}]::{ty}{collate}"), &array.ty, [value]),
            }
        };
        let mut values = Vec::from_iter(self.searched().iter().map(extended));
        if let Some(Cycle { mark, values: [closes, goes_on], path }) = &self.cycle {
            let places = joined(
                path.iter().map(|(array, n)| format!("SELECT unnest(array_positions({array}, {}))", row[*n])),
                " INTERSECT ",
            );
            let reads = path.iter().flat_map(|(array, position)| [array, &row[*position]]);
            let marked = Expr::new(
                format_args!("CASE WHEN EXISTS ({places}) THEN {closes} ELSE {goes_on} END"),
                &mark.ty,
                reads,
            );
            values.push(if has_parent { marked } else { goes_on.clone() });
            values.extend(path.iter().map(extended));
        }
        values
    }

    /// What a row must satisfy for the recursion to go on from it.
    pub fn continues(&self, tree: &OpTree) -> Vec<Expr> {
        let is_open = |Cycle { mark, values: [closes, _], .. }: &Cycle| {
            let equals = mark.ty.equals.as_deref().unwrap_or("=");
            Expr::new(format_args!("NOT ({mark} {equals} {closes})"), &tree.types.boolean, [mark])
        };
        self.cycle.iter().map(is_open).collect()
    }
}

impl<'a> Lowering<'a> {
    pub fn trail(&mut self, cte: CommonTableExpr<'a>, level: &Column, values: &[Column]) -> Trail {
        let path = |this: &mut Self, names| {
            let array = |position: usize| {
                let element = &values[position].ty;
                let oid = lookup::array_type(element.oid).expect("it is supported");
                let ty = this.ty(ValueType { collation: element.collation, ..ValueType::plain(oid) });
                (this.tree.column(&ty), position)
            };
            positions(cte, names).into_iter().map(array).collect()
        };
        let search = cte.search().map(|search| match search.is_breadth_first() {
            true => Search::Breadth(
                [level]
                    .into_iter()
                    .chain(positions(cte, search.columns()).into_iter().map(|n| &values[n]))
                    .cloned()
                    .collect(),
            ),
            false => Search::Depth(path(self, search.columns())),
        });
        let cycle = cte.cycle().map(|cycle| {
            let ty = self.ty(cycle.mark_type());
            let values = [cycle.mark_value(), cycle.mark_default()].map(|value| self.convert(value, &ty));
            Cycle { mark: self.tree.column(&ty), values, path: path(self, cycle.columns()) }
        });
        Trail { search, cycle }
    }

    /// The CTE's rows as the query sees them.
    pub fn with_trail(&mut self, trail: &Trail, mut rows: NodeId, values: &[Column]) -> Output {
        let mut columns = values.to_vec();
        match &trail.search {
            Some(Search::Breadth(order)) => {
                let ty = self.ty(ValueType::plain(oids::RECORD));
                columns.push(self.tree.compute(&mut rows, Expr::new(format_args!("ROW({})", list(order)), &ty, order)));
            }
            Some(Search::Depth(path)) => columns.push(self.records(path, &mut rows)),
            None => {}
        }
        if let Some(Cycle { mark, path, .. }) = &trail.cycle {
            columns.extend([mark.clone(), self.records(path, &mut rows)]);
        }
        Output { node: rows, columns, order: Vec::new() }
    }

    fn records(&mut self, path: &Path, rows: &mut NodeId) -> Column {
        let (arrays, ty) = (
            Vec::from_iter(path.iter().map(|(array, _)| array.clone())),
            self.ty(ValueType::plain(oids::RECORD_ARRAY)),
        );
        let (fields, calls) = (
            list((0..arrays.len()).map(|n| format!("f{n}"))),
            list(arrays.iter().map(|array| format!("unnest({array})"))),
        );
        let sql = format!("ARRAY(SELECT ROW({fields}) FROM ROWS FROM ({calls}) steps ({fields}))");
        self.tree.compute(rows, Expr::new(sql, &ty, &arrays))
    }
}
