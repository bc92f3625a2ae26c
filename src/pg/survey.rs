//! Expands the views in a stream table's query, and finds all that its rows depend on.

#![allow(unsafe_op_in_unsafe_fn)]

use super::lock::Lock;
use super::volatility::{self, Dependence};
use super::{Relation, is_builtin, node, relation, spi, text};
use crate::dvm::sql::list;
use crate::error::{Error, SqlState};
use pgrx::pg_sys::{self, Node, NodeTag, Query, RTEKind};
use std::collections::{BTreeMap, BTreeSet};

/// Of tables, subqueries and joins, with views expanded.
const MAX_RANGE_ENTRIES: usize = 1000;
/// Of expressions and queries within one another.
const MAX_DEPTH: usize = 1000;

/// The nodes through which a type can enter a query.
const TYPED: [NodeTag; 9] = [
    NodeTag::T_Var,
    NodeTag::T_Const,
    NodeTag::T_RowExpr,
    NodeTag::T_CoerceViaIO,
    NodeTag::T_CoerceToDomain,
    NodeTag::T_RelabelType,
    NodeTag::T_ArrayExpr,
    NodeTag::T_ArrayCoerceExpr,
    NodeTag::T_FuncExpr,
];

/// Why a query is not maintained differentially. The worst comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Changes of this construct cannot be seen.
    Unseen(String),
    /// The clock is read other than as the bound of a filter.
    Clock(String),
    /// Which rows the owner may read is up to policies, which can depend on anything.
    Policy(String),
    /// All changes are seen, but this has no delta rule.
    NoRule(String),
}

/// A table, and whether its partitions or children are read with it.
pub type SourceId = (super::Oid, bool);

#[derive(Default)]
pub struct Source {
    pub attributes: BTreeSet<i16>,
    /// The owner of the stream table, or of a view that it is read through, may put triggers on it.
    pub may_capture: bool,
}

#[derive(Default)]
pub struct Survey {
    pub sources: BTreeMap<SourceId, Source>,
    /// Every relation that is read, views and partitions included. All are now locked.
    pub relations: BTreeSet<super::Oid>,
    /// The functions and types that users have defined.
    pub objects: BTreeSet<super::Oid>,
    /// Changes when the query's meaning may have, and not when something in it is renamed.
    pub signature: Vec<u8>,
    pub obstacles: BTreeSet<Obstacle>,
    pub reads_clock: bool,
    pub is_parallel_safe: bool,
}

/// The query with its views expanded.
pub struct Expanded<'a>(pub(super) &'a mut Query);

struct Surveyor {
    survey: Survey,
    owner: super::Oid,
    range_entries: usize,
    /// The views being expanded.
    open_views: Vec<pg_sys::Oid>,
    functions: BTreeSet<super::Oid>,
    types: BTreeSet<super::Oid>,
    /// A value of a user's type is turned into text, or made from it.
    spells_values: bool,
}

fn check_limits(range_entries: usize, depth: usize) {
    let detail = if range_entries > MAX_RANGE_ENTRIES {
        format!("It has more than {MAX_RANGE_ENTRIES} tables, subqueries and joins.")
    } else if depth > MAX_DEPTH {
        format!("It is nested more than {MAX_DEPTH} levels deep.")
    } else {
        return;
    };
    let error = Error::new(SqlState::TOO_COMPLEX, "the query of the stream table is too complex");
    error.detail(detail).hint("Split it into several stream tables that read one another.").raise()
}

/// Refuses a parsed statement that is past the limits even as written, since analysing it can take
/// time and memory that grow with the square of its size.
pub(super) unsafe fn check_size(statement: *mut Node) {
    let (mut waiting, mut range_entries) = (vec![(statement, 0)], 0);
    while let Some((node, depth)) = waiting.pop() {
        let tag = node::tag(node);
        range_entries +=
            usize::from(matches!(tag, NodeTag::T_RangeVar | NodeTag::T_RangeSubselect | NodeTag::T_JoinExpr));
        check_limits(range_entries, depth);
        let depth = depth + usize::from(tag != NodeTag::T_List);
        waiting.extend(node::raw_children(node).into_iter().map(|child| (child, depth)));
    }
}

/// The query lives in the server's memory, and so only while `work` runs.
pub fn survey<T>(view: super::Oid, owner: super::Oid, work: impl FnOnce(Survey, Expanded) -> T) -> T {
    // SAFETY: each node is what the parser says it is, and all are our own copies.
    super::with_scratch_memory(|| unsafe {
        let (functions, types) = Default::default();
        let survey = Survey::default();
        let mut this = Surveyor {
            survey,
            owner,
            range_entries: 0,
            open_views: Vec::new(),
            functions,
            types,
            spells_values: false,
        };
        let query = this.view(view.into(), 0);
        this.definitions();
        this.schemas();
        this.survey.is_parallel_safe = pg_sys::max_parallel_hazard(query) as u8 == pg_sys::PROPARALLEL_SAFE;
        work(this.survey, Expanded(&mut *query))
    })
}

/// The attributes that a query reads of one of its tables. Zero stands for the whole row.
pub(super) unsafe fn selected(query: *mut Query, entry: &mut pg_sys::RangeTblEntry) -> Vec<i16> {
    let set = node::permissions(query, entry).selectedCols;
    let members =
        std::iter::successors(Some(-1), |last| Some(pg_sys::bms_next_member(set, *last)).filter(|next| *next >= 0));
    members.skip(1).map(|member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16).collect()
}

/// The stored attributes that `selected` ones need.
pub(super) fn stored(table: &Relation, selected: &[i16]) -> Vec<i16> {
    let attributes = table.attributes();
    let all = selected.contains(&0) || attributes.iter().any(|own| own.is_virtual && selected.contains(&own.number));
    attributes
        .iter()
        .filter(|own| !own.is_virtual && (all || selected.contains(&own.number)))
        .map(|own| own.number)
        .collect()
}

impl Surveyor {
    fn note(&mut self, obstacle: Obstacle) {
        self.survey.obstacles.insert(obstacle);
    }

    unsafe fn sign(&mut self, node: *mut Node) {
        self.survey.signature.extend(std::ffi::CStr::from_ptr(pg_sys::nodeToString(node.cast())).to_bytes());
    }

    unsafe fn view(&mut self, oid: pg_sys::Oid, depth: usize) -> *mut Query {
        let view = Relation::open(oid.to_u32(), Lock::AccessShare);
        if self.open_views.contains(&oid) {
            Error::new(SqlState::INVALID_DEFINITION, format!("view {} reads itself", relation::name(view.oid())))
                .raise();
        }
        self.survey.relations.insert(view.oid());
        let query = node::copy(pg_sys::get_view_query(view.raw));
        self.sign(query.cast());
        pg_sys::AcquireRewriteLocks(query, true, false);
        let options = (*view.raw).rd_options.cast::<pg_sys::ViewOptions>().as_ref();
        if options.is_some_and(|options| options.security_barrier) {
            self.note(Obstacle::NoRule(format!("the security-barrier view {}", relation::name(view.oid()))));
        }
        let reader = if options.is_some_and(|options| options.security_invoker) { self.owner } else { view.owner() };
        self.open_views.push(oid);
        self.visit(query.cast(), reader, depth);
        self.open_views.pop();
        query
    }

    unsafe fn visit(&mut self, node: *mut Node, reader: super::Oid, depth: usize) {
        check_limits(self.range_entries, depth);
        super::check_for_interrupts();
        let children = node::children(node);
        match node::cast::<Query>(node, NodeTag::T_Query) {
            Some(query) => self.query(query, reader, depth),
            None => self.expression(node),
        }
        for child in children {
            self.visit(child, reader, depth + usize::from(node::tag(child) != NodeTag::T_List));
        }
    }

    unsafe fn query(&mut self, query: *mut Query, reader: super::Oid, depth: usize) {
        for entry in node::range_table(query) {
            self.range_entries += 1;
            check_limits(self.range_entries, depth);
            // Before version 16, a view's query also lists the view itself.
            if entry.rtekind != RTEKind::RTE_RELATION || !entry.inFromCl {
                continue;
            }
            if !entry.tablesample.is_null() {
                self.note(Obstacle::Unseen("TABLESAMPLE".into()));
            }
            if entry.relkind as u8 == pg_sys::RELKIND_VIEW {
                entry.subquery = self.view(entry.relid, depth + 1);
                (entry.rtekind, entry.inh) = (RTEKind::RTE_SUBQUERY, false);
                entry.alias = pg_sys::makeAlias((*entry.eref).aliasname, (*entry.eref).colnames);
            } else {
                self.table(entry.relid.to_u32(), entry.inh, &selected(query, entry), reader);
            }
        }
    }

    unsafe fn table(&mut self, oid: super::Oid, with_children: bool, selected: &[i16], reader: super::Oid) {
        let name = relation::name(oid);
        let family = if with_children { relation::family(oid, Lock::AccessShare) } else { vec![oid] };
        self.survey.relations.extend(&family);
        let foreign = |member: &super::Oid| {
            match relation::kind(*member) {
                pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE => {
                    let is_ours =
                        relation::names(*member).is_some_and(|(schema, _)| schema == crate::dvm::sql::INTERNAL);
                    (is_builtin((*member).into()) || is_ours).then_some("system catalog")
                }
                pg_sys::RELKIND_MATVIEW => Some("materialized view"),
                pg_sys::RELKIND_FOREIGN_TABLE => Some("foreign table"),
                _ => Some("relation"),
            }
            .map(|kind| format!("the {kind} {}", relation::name(*member)))
        };
        if let Some(what) = family.iter().find_map(foreign) {
            return self.note(Obstacle::Unseen(what));
        }
        if selected.iter().any(|number| *number < 0) {
            self.note(Obstacle::Unseen(format!("a system column of {name}")));
        }
        let has_policies = |role: super::Oid| {
            pg_sys::check_enable_rls(oid.into(), role.into(), true) == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
        };
        if has_policies(reader) || has_policies(self.owner) {
            self.note(Obstacle::Policy(format!("row-level security on {name}")));
        }
        let table = Relation::open(oid, Lock::AccessShare);
        for attribute in table.attributes().iter().filter(|own| selected.contains(&0) || selected.contains(&own.number))
        {
            if pg_sys::get_attgenerated(oid.into(), attribute.number) != 0 {
                // SET EXPRESSION changes values and fires no trigger.
                let expression = pg_sys::build_column_default(table.raw, attribute.number.into());
                self.sign(expression);
            }
        }
        let source = self.survey.sources.entry((oid, with_children)).or_default();
        source.attributes.extend(stored(&table, selected));
        source.may_capture |=
            [reader, self.owner].iter().any(|role| relation::allows(oid, *role, relation::Privilege::Trigger));
    }

    unsafe fn expression(&mut self, node: *mut Node) {
        match volatility::dependence(node) {
            Dependence::Nothing => {}
            Dependence::Clock(_) => self.survey.reads_clock = true,
            Dependence::Unseen(what) => self.note(Obstacle::Unseen(what)),
        }
        for function in volatility::functions(node) {
            if !is_builtin(function) {
                self.functions.insert(function.to_u32());
            } else if pg_sys::func_volatile(function) as u8 != pg_sys::PROVOLATILE_IMMUTABLE {
                let types = volatility::argument_types(node).into_iter().chain([pg_sys::exprType(node)]);
                self.spells_values |= types
                    .into_iter()
                    .any(|ty| !is_builtin(ty) || ty == pg_sys::RECORDOID || ty == pg_sys::RECORDARRAYOID);
            }
        }
        if TYPED.contains(&node::tag(node)) && !is_builtin(pg_sys::exprType(node)) {
            self.types.insert(pg_sys::exprType(node).to_u32());
        }
        // These print their `=` with no schema, so a user's would be mistaken for the built-in one.
        let tests = match node::tag(node) {
            NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => vec![node],
            NodeTag::T_CaseExpr if !(*node.cast::<pg_sys::CaseExpr>()).arg.is_null() => {
                node::each::<pg_sys::CaseWhen>((*node.cast::<pg_sys::CaseExpr>()).args)
                    .iter()
                    .map(|when| when.expr.cast())
                    .collect()
            }
            _ => Vec::new(),
        };
        if tests.into_iter().flat_map(|test| volatility::functions(test)).any(|function| !is_builtin(function)) {
            self.note(Obstacle::NoRule("IS DISTINCT FROM, NULLIF or CASE with a user-defined equality".into()));
        }
    }

    /// A view can reach into a schema that the owner may not use, but the SQL of a delta cannot.
    fn schemas(&mut self) {
        let tables = self.survey.sources.keys().map(|(oid, _)| oid);
        let closed = spi::select(&format!(
            "SELECT nspname::text FROM pg_namespace WHERE NOT has_schema_privilege(oid, 'USAGE') AND oid IN (
                 SELECT relnamespace FROM pg_class WHERE oid = ANY('{{{}}}')
                 UNION ALL SELECT pronamespace FROM pg_proc WHERE oid = ANY('{{{}}}'))",
            list(tables),
            list(&self.functions),
        ));
        for schema in closed.iter().filter_map(|row| text::of(&row[0])) {
            self.note(Obstacle::NoRule(format!(
                "a view into the schema {}, on which the owner has no USAGE privilege",
                text::quoted(&schema)
            )));
        }
    }

    /// Signs what the query's functions and types are now.
    unsafe fn definitions(&mut self) {
        let types: BTreeSet<_> = self
            .types
            .iter()
            .flat_map(|ty| volatility::contained_types((*ty).into()))
            .filter(|ty| !is_builtin(*ty))
            .map(|ty| ty.to_u32())
            .collect();
        let mut rows = Vec::new();
        if !self.functions.is_empty() {
            let functions = list(&self.functions);
            rows = spi::select(&format!(
                "SELECT oid, provolatile <> 'i' AND oid NOT IN ({functions}) AND oid >= {}, proname::text, prosrc, prosqlbody::text, probin, proconfig::text, proisstrict
                 FROM pg_proc WHERE oid IN ({functions}) OR oid IN
                     (SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggmtransfn, aggminvtransfn, aggmfinalfn]) FROM pg_aggregate WHERE aggfnoid::oid IN ({functions}))
                 ORDER BY oid",
                pg_sys::FirstNormalObjectId,
            ));
        }
        for row in &mut rows {
            let name = text::of(&row.remove(2)).unwrap_or_default();
            self.survey.objects.extend(row[0].word().map(|oid| oid as u32));
            if row[1].word() == Some(1) {
                self.note(Obstacle::Unseen(format!(
                    "the function {name}(), which an aggregate calls and which is not immutable"
                )));
            }
        }
        if !types.is_empty() {
            let (types, spells) = (list(&types), self.spells_values);
            rows.extend(spi::select(&format!(
                "SELECT attrelid, attnum::oid, atttypid::text || CASE WHEN {spells} THEN attname ELSE '' END
                 FROM pg_attribute JOIN pg_type t ON typrelid = attrelid WHERE t.oid IN ({types}) AND attnum > 0
                 UNION ALL SELECT enumtypid, oid, enumlabel FROM pg_enum WHERE enumtypid IN ({types}) AND {spells}
                 ORDER BY 1, 2"
            )));
        }
        for ty in types {
            self.survey.objects.insert(ty);
            self.survey.objects.extend(Some(pg_sys::get_typ_typrelid(ty.into()).to_u32()).filter(|oid| *oid != 0));
        }
        self.survey.signature.extend(crate::batch::Image::of(rows.iter().flatten()));
    }
}
