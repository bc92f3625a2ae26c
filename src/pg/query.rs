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
pub struct Analysed<'a>(&'a mut pg_sys::Query);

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
