//! Parses the names and queries that users give, and stores a query as a view.

use super::{Oid, ffi, raw_node, text, type_of};
use crate::dvm::types::Type;
use crate::error::{Error, OrRaise, SqlState};
use pgrx::pg_sys::{self, NodeTag};
use std::ptr::null_mut;
use std::rc::Rc;

unsafe fn range_var(name: &str) -> *mut pg_sys::RangeVar {
    let name = super::datum::DatumLayout::Varlena.allocate(&text::value(name));
    // SAFETY: the datum is text.
    unsafe { pg_sys::makeRangeVarFromNameList(pg_sys::textToQualifiedNameList(name.cast_mut_ptr())) }
}

/// The relation that a name in SQL means under the current search path. Takes no lock.
pub fn resolve(name: &str) -> Option<Oid> {
    // SAFETY: the name is a RangeVar.
    let oid = unsafe {
        pg_sys::RangeVarGetRelidExtended(range_var(name), 0, pg_sys::RVROption::RVR_MISSING_OK, None, null_mut())
    };
    (oid != pg_sys::InvalidOid).then(|| oid.to_u32())
}

/// The schema and name that CREATE TABLE would give a new table. `None` if it would be temporary.
pub fn place_of_new(name: &str) -> Option<(String, String)> {
    // SAFETY: the name is a RangeVar, and the schema exists.
    unsafe {
        let name = range_var(name);
        let schema = super::catch(|| pg_sys::RangeVarGetCreationNamespace(name));
        let schema = schema.map_err(|error| error.hint("Name a schema that exists, or create it first.")).or_raise();
        (!pg_sys::isAnyTempNamespace(schema))
            .then(|| (text::string(pg_sys::get_namespace_name(schema)), text::string((*name).relname)))
    }
}

/// The query of a view as SQL, with a collation for each column, if it has a column with none.
pub fn view_with_collations(view: Oid) -> Option<String> {
    let view = super::Relation::open(view, super::lock::Lock::AccessShare);
    // SAFETY: the view is open.
    unsafe { with_collations(pg_sys::get_view_query(view.raw)) }
}

/// # Safety
/// The query is valid.
pub(super) unsafe fn relations(query: *mut pg_sys::Query) -> Vec<Oid> {
    // SAFETY: see above.
    let entries = unsafe { raw_node::queries(query.cast()).into_iter().flat_map(|query| raw_node::range_table(query)) };
    entries.filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_RELATION).map(|entry| entry.relid.to_u32()).collect()
}

/// Like `Analysed::relations`, for the query of a view.
pub fn relations_of_view(view: Oid) -> Vec<Oid> {
    let open = super::Relation::open(view, super::lock::Lock::AccessShare);
    // SAFETY: the view is open. Before PostgreSQL 16, its query has entries for itself.
    unsafe { relations(pg_sys::get_view_query(open.raw)) }.into_iter().filter(|relation| *relation != view).collect()
}

/// The schema, if it is given, and the name of each relation in a query that has been accepted before.
pub fn relation_names(sql: &str) -> Vec<(Option<String>, String)> {
    // SAFETY: each node is what the parser says it is.
    super::with_scratch_memory(|| unsafe {
        let statements = raw_node::each::<pg_sys::RawStmt>(pg_sys::pg_parse_query(text::allocate(sql)));
        let (mut waiting, mut names, mut ctes) =
            (Vec::from_iter(statements.iter().map(|raw| raw.stmt)), Vec::new(), Vec::new());
        while let Some(node) = waiting.pop() {
            let name = raw_node::cast::<pg_sys::RangeVar>(node, NodeTag::T_RangeVar);
            names.extend(name.map(|name| (text::optional(name.schemaname), text::string(name.relname))));
            let cte = raw_node::cast::<pg_sys::CommonTableExpr>(node, NodeTag::T_CommonTableExpr);
            ctes.extend(cte.map(|cte| (None, text::string(cte.ctename))));
            if raw_node::tag(node) != NodeTag::T_LockingClause {
                waiting.extend(raw_node::raw_children(node));
            }
        }
        names.retain(|name| !ctes.contains(name));
        names
    })
}

/// The schemas that a value of `search_path` looks in, in their order.
pub fn schemas_in(path: &str) -> Vec<String> {
    let mut names = null_mut();
    // SAFETY: it cuts up the copy, and lists the parts.
    let named = unsafe {
        pg_sys::SplitIdentifierString(text::allocate(path), b',' as _, &raw mut names);
        raw_node::items::<std::ffi::c_char>(names).into_iter().map(|name| text::string(name))
    };
    ["pg_catalog".into()].into_iter().chain(named).collect()
}

/// A name that no relation in the schema has, made from `wanted` and cut to length.
pub fn unused_name(schema: &str, wanted: &str, label: &str) -> String {
    // SAFETY: the names are NUL-terminated.
    unsafe {
        let schema = pg_sys::get_namespace_oid(text::allocate(schema), false);
        text::string(pg_sys::ChooseRelationName(
            text::allocate(wanted),
            std::ptr::null(),
            text::allocate(label),
            schema,
            false,
        ))
    }
}

/// One SELECT, analysed under the current role and search path.
pub struct Analysed<'a>(pub(super) &'a mut pg_sys::Query);

/// The query lives in the server's memory, and so only while `work` runs.
pub fn analyse<T>(sql: &str, work: impl FnOnce(Analysed) -> T) -> T {
    let refuse = |state, message: &str, hint: &str| -> ! { Error::new(state, message).hint(hint).raise() };
    let with_hint = |mut error: Error| {
        // The position is in the query, not in the statement that passed it to us.
        if error.particulars.position > 0 {
            error.particulars.query.get_or_insert_with(|| sql.into());
        }
        error.or_hint("Check that the query runs by itself.")
    };
    // SAFETY: each node is what the parser says it is.
    super::with_scratch_memory(|| unsafe {
        let source = text::allocate(sql);
        let statements = super::catch(|| raw_node::items::<pg_sys::RawStmt>(pg_sys::pg_parse_query(source)))
            .map_err(with_hint)
            .or_raise();
        let one_select = "Give exactly one SELECT, VALUES or TABLE statement.";
        let statement = match statements[..] {
            [statement] if raw_node::tag((*statement).stmt) == NodeTag::T_SelectStmt => statement,
            [] => refuse(SqlState::SYNTAX_ERROR, "the query of a stream table cannot be empty", one_select),
            [_] => refuse(SqlState::FEATURE_NOT_SUPPORTED, "the query of a stream table must be a SELECT", one_select),
            _ => refuse(SqlState::SYNTAX_ERROR, "the query of a stream table cannot be several statements", one_select),
        };
        super::size::check_size((*statement).stmt);
        let query = super::catch(|| {
            &mut *pg_sys::parse_analyze_fixedparams(statement, source, std::ptr::null(), 0, null_mut())
        });
        let query = query.map_err(with_hint).or_raise();
        let unsupported = SqlState::FEATURE_NOT_SUPPORTED;
        if query.commandType != pg_sys::CmdType::CMD_SELECT {
            refuse(unsupported, "the query of a stream table cannot use SELECT INTO", "Remove the INTO clause.");
        }
        if query.hasModifyingCTE {
            refuse(
                unsupported,
                "the query of a stream table cannot have a data-modifying CTE",
                "Read the table that it modifies instead.",
            );
        }
        if pg_sys::isQueryUsingTempRelation(query) {
            refuse(
                unsupported,
                "the query of a stream table cannot read a temporary table",
                "Use a permanent or unlogged table.",
            );
        }
        drop_row_locks(query);
        work(Analysed(with_collations(query).map_or(query, |sql| &mut *parse_select(&sql))))
    })
}

/// # Safety
/// `sql` is one SELECT.
pub(super) unsafe fn parse_select(sql: &str) -> *mut pg_sys::Query {
    let sql = text::allocate(sql);
    // SAFETY: see above.
    unsafe {
        let statement = raw_node::items(pg_sys::pg_parse_query(sql))[0];
        pg_sys::parse_analyze_fixedparams(statement, sql, std::ptr::null(), 0, null_mut())
    }
}

/// Row locks do not change a query's rows, and a refresh must not block writers.
///
/// # Safety
/// The query is valid, and ours to change.
pub(super) unsafe fn drop_row_locks(query: *mut pg_sys::Query) {
    // SAFETY: see above.
    unsafe {
        for query in raw_node::queries(query.cast()) {
            for mark in raw_node::each::<pg_sys::RowMarkClause>((*query).rowMarks) {
                let entry = raw_node::range_entry(query, mark.rti as i32);
                if entry.rtekind == pg_sys::RTEKind::RTE_RELATION {
                    entry.rellockmode = pg_sys::AccessShareLock as i32;
                    raw_node::permissions(query, entry).requiredPerms = pg_sys::ACL_SELECT as _;
                }
            }
            ((*query).rowMarks, (*query).hasForUpdate) = (null_mut(), false);
        }
    }
}

/// The query with the default collation on each column that has no one collation, if any has none.
/// `CREATE VIEW` refuses such a column, and so a dump of it could not be restored.
///
/// # Safety
/// The query is valid.
unsafe fn with_collations(query: *mut pg_sys::Query) -> Option<String> {
    // SAFETY: a target list holds target entries.
    unsafe {
        let mut targets = raw_node::each::<pg_sys::TargetEntry>((*query).targetList);
        targets.retain(|target| !target.resjunk);
        let lacks_one = |target: &pg_sys::TargetEntry| {
            let value = target.expr.cast();
            pg_sys::exprCollation(value) == pg_sys::InvalidOid && pg_sys::type_is_collatable(pg_sys::exprType(value))
        };
        targets.iter().any(|target| lacks_one(target)).then(|| {
            let columns = targets.iter().map(|target| {
                let name = text::quoted(&text::string(target.resname));
                format!("{name}{} AS {name}", if lacks_one(target) { " COLLATE pg_catalog.\"default\"" } else { "" })
            });
            let inner = text::string(pg_sys::pg_get_querydef(raw_node::copy(query), false));
            format!("SELECT {} FROM ({inner}) q", crate::names::list(columns))
        })
    }
}

impl Analysed<'_> {
    /// The relation of each reference to one, in an order that only the query's form decides.
    pub fn relations(self) -> Vec<Oid> {
        // SAFETY: the query is valid.
        unsafe { relations(self.0) }
    }

    /// The same rows, with the columns at these positions.
    pub fn reordered(self, order: &[usize]) -> Self {
        let columns = self.columns();
        let names = crate::names::list(order.iter().map(|position| text::quoted(&columns[*position].0)));
        // SAFETY: the query is valid, and the text is one SELECT.
        unsafe {
            Self(&mut *parse_select(&format!(
                "SELECT {names} FROM ({}) q",
                text::string(pg_sys::pg_get_querydef(self.0, false))
            )))
        }
    }

    pub fn columns(&self) -> Vec<(String, Rc<Type>)> {
        // SAFETY: a target list holds target entries.
        unsafe {
            let column = |target: &mut pg_sys::TargetEntry| {
                let expr = target.expr.cast();
                (
                    text::string(target.resname),
                    type_of(
                        pg_sys::exprType(expr).to_u32(),
                        pg_sys::exprTypmod(expr),
                        pg_sys::exprCollation(expr).to_u32(),
                    ),
                )
            };
            raw_node::each::<pg_sys::TargetEntry>(self.0.targetList)
                .into_iter()
                .filter(|target| !target.resjunk)
                .map(column)
                .collect()
        }
    }

    /// Makes a `security_invoker` view, owned by the current role. Unlike CREATE VIEW this does
    /// not parse the query again, which could run its author's functions as that role.
    pub fn store(self, schema: &str, name: &str) -> Oid {
        // SAFETY: this is what CREATE VIEW does after analysis.
        unsafe {
            let column = |(name, ty): &(String, Rc<Type>)| {
                pg_sys::makeColumnDef(text::allocate(name), ty.oid.into(), ty.modifier, ty.collation.into())
            };
            let statement = raw_node::make::<pg_sys::CreateStmt>(NodeTag::T_CreateStmt);
            statement.relation = pg_sys::makeRangeVar(text::allocate(schema), text::allocate(name), -1);
            statement.tableElts = raw_node::list(self.columns().iter().map(column));
            statement.options =
                raw_node::list([pg_sys::makeDefElem(text::allocate("security_invoker"), null_mut(), -1)]);
            let view = pg_sys::DefineRelation(
                statement,
                pg_sys::RELKIND_VIEW as _,
                pg_sys::InvalidOid,
                null_mut(),
                std::ptr::null(),
            );
            pg_sys::CommandCounterIncrement();
            ffi::StoreViewQuery(view.objectId, self.0, false);
            pg_sys::CommandCounterIncrement();
            view.objectId.to_u32()
        }
    }
}
