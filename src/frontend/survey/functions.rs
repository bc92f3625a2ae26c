//! Judges a function that is written in SQL by its body, since people seldom declare a volatility.
//!
//! Such a call is given its body, which is then surveyed and lowered as a part of the query. One that is
//! declared IMMUTABLE stays a call, as an index may have it, unless its body belies that.

use super::{Obstacle, Surveyor};
use crate::frontend::volatility::{self, Dependence};
use crate::pg::lock::Lock;
use crate::pg::lookup::{self, Volatility};
use crate::pg::node::{EntryKind, FuncExpr, Kind, Node, Query, SubLinkKind};
use crate::pg::{self, Oid, Relation, oids, relation, session, spi, text};

/// Past so many calls, the rest are judged by their declarations.
const MAX_INLINED: usize = 2000;

/// How a function of a user's is declared.
#[derive(Clone)]
pub struct Declaration {
    is_sql: bool,
    /// It has no names to look up as it runs.
    is_compiled: bool,
    /// It runs as a role other than the owner.
    switches_role: bool,
    search_path: Option<String>,
    /// The owner may call it, and it sets nothing that could change what its body means.
    is_open: bool,
    pub is_unaccent: bool,
}

impl Declaration {
    fn read(function: Oid) -> Self {
        let row = spi::select(&format!(
            "SELECT lanname = 'sql', lanname IN ('c', 'internal'), prosecdef AND pg_get_userbyid(proowner) <> current_user,
                    has_function_privilege(p.oid, 'EXECUTE') AND NOT EXISTS (
                        SELECT FROM unnest(proconfig) s WHERE s !~ '^(search_path|work_mem|jit|enable_[a-z_]+|[a-z_]+_cost)='),
                    coalesce(probin ~ '(^|/)unaccent$' AND prosrc = 'unaccent_dict', false),
                    (SELECT substring(s FROM '^search_path=(.*)') FROM unnest(proconfig) s WHERE s ^@ 'search_path=')
             FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid = {function}"
        ))
        .remove(0);
        let [is_sql, is_compiled, switches_role, is_open, is_unaccent] = [0, 1, 2, 3, 4].map(|n| row[n] == true.into());
        Self { is_sql, is_compiled, switches_role, search_path: text::of(&row[5]), is_open, is_unaccent }
    }

    fn under_its_path<T>(&self, work: impl FnOnce() -> T) -> T {
        session::with_settings(self.search_path.as_deref().map(|path| ("search_path", path)), work)
    }
}

/// The calls whose bodies are being surveyed.
#[derive(Clone, Default)]
pub struct OpenCalls {
    pub functions: Vec<Oid>,
    /// One of them runs as another role, or under a search path of its own.
    switches_role: bool,
    sets_path: bool,
}

impl OpenCalls {
    pub fn keeps_role(&self) -> bool {
        !self.switches_role
    }
}

fn relations(body: Query) -> Vec<Oid> {
    let entries = body.node().queries().into_iter().flat_map(Query::range_table);
    entries.filter(|entry| entry.kind() == EntryKind::Relation).map(|entry| entry.relation()).collect()
}

/// Whether a relation of another session's, or one that is made later, could come to bear its name.
fn may_be_shadowed(oid: Oid) -> bool {
    let schema = relation::names(oid).unwrap_or_default().0;
    Relation::open(oid, Lock::AccessShare).is_temporary()
        || session::users_schemas_on_path().iter().skip(1).any(|later| *later == schema)
}

/// Whether the call means the same once its arguments and its result are put in place, and printed.
fn can_move(call: FuncExpr, body: Query) -> bool {
    let mut has_subject = false;
    call.node().walk(|node, _| {
        has_subject |= matches!(node.kind(), Kind::CaseTestExpr);
        !matches!(node.kind(), Kind::CaseExpr(_) | Kind::ArrayCoerceExpr)
    });
    let results =
        body.targets().into_iter().filter(|target| !target.is_junk()).map(|target| target.value().collation());
    let mut collations = results.chain([call.input_collation(), call.node().collation()]);
    !has_subject && collations.all(|collation| [0, oids::DEFAULT_COLLATION].contains(&collation))
}

impl<'a> Surveyor<'a> {
    pub fn declaration(&mut self, function: Oid) -> Declaration {
        self.declarations.entry(function).or_insert_with(|| Declaration::read(function)).clone()
    }

    fn read_body(&mut self, call: FuncExpr<'a>) -> Option<Query<'a>> {
        let declared = self.declaration(call.function());
        let is_open = declared.is_sql && declared.is_open && !self.open_calls.functions.contains(&call.function());
        // A body that cannot be read fails the refresh, with the server's own words.
        let read = || {
            pg::subtransaction(|| call.read_body())
                .unwrap_or_else(|error| if error.state.may_be_avoidable() { None } else { error.raise() })
        };
        let has_other_rights = declared.switches_role || self.open_calls.switches_role;
        let is_steady =
            |body: &Query| relations(*body).into_iter().all(|oid| !has_other_rights && !may_be_shadowed(oid));
        is_open.then(|| declared.under_its_path(|| read().filter(is_steady)))?
    }

    /// Whether a function reads a table or the clock, by itself or through others.
    fn reads_the_world(&mut self, call: FuncExpr<'a>) -> bool {
        if let Some(known) = self.reading_functions.get(&call.function()) {
            return *known;
        }
        self.reading_functions.insert(call.function(), false);
        let Some(body) = self.read_body(call) else { return false };
        let (mut reads, declared) = (!relations(body).is_empty(), self.declaration(call.function()));
        declared.under_its_path(|| {
            body.node().walk(|node, _| {
                self.functions.extend(node.functions());
                let inner = node.cast::<FuncExpr>().filter(|inner| !lookup::is_builtin(inner.function()));
                reads |= volatility::clock(node).is_some() | inner.is_some_and(|inner| self.reads_the_world(inner));
                true
            })
        });
        self.reading_functions.insert(call.function(), reads);
        reads
    }

    /// Gives the call its body, and surveys that. Returns `false` if it is to stay a call.
    pub fn inline(&mut self, call: FuncExpr<'a>, depth: usize) -> bool {
        let function = call.function();
        // A node can be in the query twice.
        if call.body().is_some() {
            return true;
        }
        let is_wanted = match (lookup::is_builtin(function), lookup::function_volatility(function)) {
            (true, _) => volatility::of(function) == Dependence::Clock && !call.arguments().is_empty(),
            (false, Volatility::Immutable) => self.reads_the_world(call),
            (false, _) => true,
        };
        let body = (is_wanted && self.survey.inlined_calls < MAX_INLINED).then(|| self.read_body(call)).flatten();
        let Some(body) = body.filter(|body| can_move(call, *body)) else { return false };
        let (declared, outside) = (self.declaration(function), self.open_calls.clone());
        self.survey.inlined_calls += 1;
        self.functions.insert(function);
        self.open_calls.functions.push(function);
        self.open_calls.switches_role |= declared.switches_role;
        self.open_calls.sets_path |= declared.search_path.is_some();
        declared.under_its_path(|| self.stored_query(body, self.owner, depth + 1));
        self.open_calls = outside;
        call.attach(body);
        true
    }

    /// Notes a function that stays a call, within a body whose role or search path it would go by.
    pub fn check_surroundings(&mut self, function: Oid) {
        let OpenCalls { switches_role, sets_path, .. } = self.open_calls;
        if !lookup::is_builtin(function) && (switches_role || sets_path) && !self.declaration(function).is_compiled {
            let name = lookup::function_name(function);
            self.note(Obstacle::NoRule(format!("a call of {name}() from a function with SET or SECURITY DEFINER")));
        }
    }

    /// Notes why the function is not trusted, and what would change that.
    pub fn distrust(&mut self, function: Oid) {
        self.survey.calls_distrusted = true;
        let command = format!("ALTER FUNCTION {} IMMUTABLE", lookup::function_signature(function));
        let advice =
            (!lookup::is_builtin(function)).then(|| format!(" (if it depends on its arguments alone, run: {command})"));
        self.note(Obstacle::Unseen(volatility::describe(function) + &advice.unwrap_or_default()));
    }
}

/// The children of a node that are still to be surveyed.
pub fn unsurveyed(node: Node<'_>) -> Vec<Node<'_>> {
    node.cast().and_then(FuncExpr::body).map_or_else(|| node.children(), |(_, arguments)| arguments)
}

/// What to call it, if it collects rows in whichever order they come.
pub(super) fn unordered_call(node: Node) -> Option<String> {
    match node.kind() {
        Kind::Aggref(call) if !call.has_order() && !call.is_distinct() => {
            let name = lookup::builtin_name(call.function());
            let collects =
                ["string_agg", "array_agg", "xmlagg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg"];
            collects.iter().any(|known| name.starts_with(known)).then_some(name)
        }
        Kind::SubLink(link) if link.kind() == SubLinkKind::Array && link.query().order_by().is_empty() => {
            Some("ARRAY(SELECT ...)".into())
        }
        _ => None,
    }
}
