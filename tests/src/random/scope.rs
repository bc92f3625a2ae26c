//! What the generator knows about the SQL it has printed.

/// A family of types. `Int` is int or bigint; `Numeric` is any exact number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Numeric,
    Text,
}

/// A value that an expression may use.
#[derive(Clone, Debug)]
pub struct Column {
    pub sql: String,
    pub kind: Kind,
    /// Whether it is a qualified column name, which means the same inside a subquery.
    pub plain: bool,
}

impl Column {
    pub fn computed(sql: String, kind: Kind) -> Self {
        Self { sql, kind, plain: false }
    }
}

/// A query whose columns are called c0, c1 and so on.
pub struct Query {
    pub sql: String,
    /// A guess at its size, to keep joins from exploding.
    pub rows: usize,
}

/// Something to put in FROM, not yet given an alias.
#[derive(Clone)]
pub struct Named {
    pub sql: String,
    pub kinds: Vec<Kind>,
    pub rows: usize,
}

/// A FROM item and the columns that it brings into scope.
pub struct Source {
    pub sql: String,
    pub columns: Vec<Column>,
    pub rows: usize,
    /// A column that is unique and never NULL.
    pub key: Option<Column>,
}

/// The columns of a query that has been given `alias`.
pub fn columns_of(alias: &str, kinds: &[Kind]) -> Vec<Column> {
    let column = |(index, &kind)| Column { sql: format!("{alias}.c{index}"), kind, plain: true };
    kinds.iter().enumerate().map(column).collect()
}

/// The columns of `scope` that a subquery may refer to.
pub fn exported(scope: &[Column]) -> Vec<Column> {
    scope.iter().filter(|column| column.plain).cloned().collect()
}

pub fn list(columns: &[Column]) -> String {
    let names: Vec<_> = columns.iter().map(|column| column.sql.as_str()).collect();
    names.join(", ")
}

/// Names the items c0, c1 and so on.
pub fn select_list(items: impl IntoIterator<Item = String>) -> String {
    let items = items.into_iter().enumerate();
    let items: Vec<_> = items.map(|(index, sql)| format!("{sql} AS c{index}")).collect();
    items.join(", ")
}
