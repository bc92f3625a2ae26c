//! Prints the current rows of an operator as SQL.

use super::expr::{Column, SortKey};
use super::plan::{Plan, Stage};
use super::tree::{Collect, Match, NodeId, Op, Padding};
use std::fmt::Display;

/// The schema of state tables, defining views and helper functions.
pub const INTERNAL: &str = "pgtrickle_internal";

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

/// A list that more items follow.
pub fn leading(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{item}, ")).collect()
}

pub fn all(predicates: impl IntoIterator<Item = impl Display>) -> String {
    Some(joined(predicates, " AND ")).filter(|sql| !sql.is_empty()).unwrap_or_else(|| "true".into())
}

/// `keyword` and the items, or nothing if there are none.
pub fn clause(keyword: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items = list(items);
    if items.is_empty() { items } else { format!(" {keyword} {items}") }
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The hash that a state table keeps of these columns.
pub fn hash_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    let columns = list(columns.into_iter().take(super::plan::MAX_HASHED_COLUMNS));
    if columns.is_empty() { "0::int8".into() } else { format!("{INTERNAL}.key_hash({columns})") }
}

impl Stage {
    /// The state table as an item of FROM, with its columns under their ids.
    pub fn item(&self, alias: &str) -> String {
        let names = self.extras.iter().map(|(name, _)| name);
        format!("{INTERNAL}.{} {alias}({}{})", self.table, leading(&self.columns), list(names))
    }
}

impl Plan {
    /// The node's current rows, as an item of FROM.
    pub fn item(&self, id: NodeId) -> String {
        format!("({}) n{}", self.rows(id), id.0)
    }

    /// The node's current rows, from its state if it has any.
    pub fn rows(&self, id: NodeId) -> String {
        let Some(stage) = self.stages.get(&id) else { return self.definition(id) };
        let present = all(stage.present.iter().map(|column| format!("{column} IS NOT NULL")));
        format!("SELECT {} FROM {} WHERE {present}", list(&self.tree[id].columns), stage.item("s"))
    }

    /// The node's operator applied to the current rows of its inputs.
    pub fn definition(&self, id: NodeId) -> String {
        let input = |position: usize| self.item(self.tree[id].inputs[position]);
        let node = &self.tree[id];
        let from = match &node.op {
            Op::Scan(scan) => format!("{}{}", if scan.table.only { "ONLY " } else { "" }, scan.table.name),
            Op::Generate { sql, yields, .. } | Op::Opaque { sql, yields, .. } if yields.is_empty() => {
                format!("({sql}) g")
            }
            Op::Generate { sql, yields, .. } | Op::Opaque { sql, yields, .. } => format!("({sql}) g({})", list(yields)),
            Op::Filter(on) | Op::Join(on) => {
                format!("{} WHERE {}", joined((0..node.inputs.len()).map(input), " CROSS JOIN "), all(on))
            }
            Op::Map(_) | Op::Window(_) => input(0),
            Op::Outer(Padding::Left, on) => format!("{} LEFT JOIN {} ON {}", input(0), input(1), all(on)),
            Op::Outer(Padding::Full, on) => format!("{} FULL JOIN {} ON {}", input(0), input(1), all(on)),
            Op::Semi(..) | Op::Lateral { .. } => return self.row_by_row(id, &input(0), ""),
            Op::Union(_) => {
                return joined((0..node.inputs.len()).map(|n| self.branch(id, n, &input(n), "")), " UNION ALL ");
            }
            Op::Aggregate(aggregate) => return aggregate.query(&input(0), ""),
            Op::Limit(limit) => {
                let ties = if limit.with_ties { "WITH TIES" } else { "ONLY" };
                let count = limit.count.map(|count| format!(" FETCH FIRST {count} ROWS {ties}"));
                format!("{}{} OFFSET {}{}", input(0), order_by(&limit.order), limit.offset, count.unwrap_or_default())
            }
            Op::Collect(how, column) => {
                let value = match how {
                    Collect::Exists => format!("EXISTS (SELECT FROM {})", input(0)),
                    Collect::Scalar(value) => format!("(SELECT {value} FROM {})", input(0)),
                    Collect::Array(value, order) => {
                        format!("ARRAY(SELECT {value} FROM {}{})", input(0), order_by(order))
                    }
                };
                return format!("SELECT {value} AS {column}");
            }
        };
        format!("SELECT {} FROM {from}", list(self.targets(id)))
    }

    /// The node's select list.
    pub fn targets(&self, id: NodeId) -> Vec<String> {
        let node = &self.tree[id];
        let made = |column: &Column| match &node.op {
            Op::Scan(scan) => scan.fields.iter().find(|(own, _)| own == column).map(|(_, name)| identifier(name)),
            Op::Map(computed) => computed.iter().find(|(own, _)| own == column).map(|(_, expr)| expr.sql.clone()),
            Op::Window(window) => {
                window.calls.iter().find(|call| call.column == *column).map(|call| window.call_sql(call, None))
            }
            Op::Semi(Match::Mark(mark), on) if mark == column => Some(self.has_match(node.inputs[1], on)),
            _ => None,
        };
        let target = |column| made(column).map_or_else(|| column.to_string(), |sql| format!("{sql} AS {column}"));
        node.columns.iter().map(target).collect()
    }

    /// Applies an operator that treats each row of its first input on its own to the rows of
    /// `from`. `weight` is selected last, unless it is empty.
    pub fn row_by_row(&self, id: NodeId, from: &str, weight: &str) -> String {
        let node = &self.tree[id];
        let rest = match &node.op {
            Op::Filter(on) => format!(" WHERE {}", all(on)),
            Op::Semi(Match::Semi, on) => format!(" WHERE {}", self.has_match(node.inputs[1], on)),
            Op::Semi(Match::Anti, on) => format!(" WHERE NOT {}", self.has_match(node.inputs[1], on)),
            Op::Lateral { pad } => {
                format!(" {} JOIN LATERAL {} ON true", if *pad { "LEFT" } else { "" }, self.item(node.inputs[1]))
            }
            _ => String::new(),
        };
        format!("SELECT {} FROM {from}{rest}", with_weight(self.targets(id), weight))
    }

    /// One input of a union, read from `from`.
    pub fn branch(&self, id: NodeId, position: usize, from: &str, weight: &str) -> String {
        let Op::Union(columns) = &self.tree[id].op else { unreachable!("only a union has branches") };
        let targets = columns.iter().map(|(column, from)| format!("{} AS {column}", from[position]));
        format!("SELECT {} FROM {from}", with_weight(targets.collect(), weight))
    }

    pub fn has_match(&self, right: NodeId, on: &[super::expr::Expr]) -> String {
        if let Some((comparison, side)) = self.threshold(right, on) {
            // As a scalar subquery, the bound can drive an index scan.
            let bound = format!("(SELECT {} FROM {})", comparison.operands[side], self.item(right));
            let test = comparison.with(&comparison.operator, side, bound);
            return format!("({test} AND {test} IS NOT NULL)");
        }
        format!("EXISTS (SELECT FROM {} WHERE {})", self.item(right), all(on))
    }
}

fn with_weight(mut targets: Vec<String>, weight: &str) -> String {
    targets.extend((!weight.is_empty()).then(|| weight.to_string()));
    list(targets)
}

fn order_by(order: &[SortKey]) -> String {
    clause("ORDER BY", order)
}
