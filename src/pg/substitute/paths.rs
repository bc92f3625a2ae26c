//! Replaces the planner's ways of scanning a table.

use super::scan::Methods;
use super::{Treatment, added_scan, handlers, stored_scan};
use crate::error::{Error, SqlState};
use crate::pg::{Local, boundary, is_builtin, raw_node, relation, text};
use pgrx::pg_sys::{self, CustomPath, List, NodeTag, Path, PlannerInfo, RangeTblEntry, RelOptInfo};
use std::ptr::null_mut;

/// A scan of up to this cost would gain nothing from parallel workers, and little from reading only an index.
const CHEAP_SCAN: f64 = 1000.0;

static NEXT_PATH_HOOK: Local<pg_sys::set_rel_pathlist_hook_type> = Local::new(None);
static NEXT_RELATION_HOOK: Local<pg_sys::get_relation_info_hook_type> = Local::new(None);

pub fn install() {
    // SAFETY: the hooks have the server's signatures, and a library is never unloaded.
    unsafe {
        NEXT_PATH_HOOK.set(std::ptr::replace(&raw mut pg_sys::set_rel_pathlist_hook, Some(set_paths)));
        NEXT_RELATION_HOOK.set(std::ptr::replace(&raw mut pg_sys::get_relation_info_hook, Some(mark_by_copy)));
    }
}

/// A statement that changes or locks another table notes the address of each row that it joins, to
/// find it again after a concurrent update. Added rows cannot be found so, and it has to keep a copy.
unsafe extern "C-unwind" fn mark_by_copy(
    root: *mut PlannerInfo,
    table: pg_sys::Oid,
    is_parent: bool,
    rel: *mut RelOptInfo,
) {
    use pg_sys::RowMarkType::{ROW_MARK_COPY, ROW_MARK_REFERENCE};
    if let Some(next) = NEXT_RELATION_HOOK.get() {
        next(root, table, is_parent, rel);
    }
    if (*root).rowMarks.is_null() || is_builtin(table) {
        return;
    }
    boundary(|| {
        let marks = raw_node::each::<pg_sys::PlanRowMark>((*root).rowMarks).into_iter();
        let marks = marks.filter(|mark| mark.rti == (*rel).relid && mark.markType == ROW_MARK_REFERENCE);
        for mark in marks.filter(|_| (handlers().treatment)(table.to_u32()) == Treatment::Substituted) {
            let address = Some(format!("ctid{}", mark.rowmarkId));
            let targets = raw_node::each::<pg_sys::TargetEntry>((*root).processed_tlist).into_iter();
            for target in targets.filter(|target| target.resjunk && text::optional(target.resname) == address) {
                let entry = raw_node::range_entry((*root).parse, mark.rti as i32);
                target.expr = pg_sys::makeWholeRowVar(entry, mark.rti as _, 0, false).cast();
                target.resname = text::allocate(&format!("wholerow{}", mark.rowmarkId));
                (mark.markType, mark.allMarkTypes) = (ROW_MARK_COPY, 1 << ROW_MARK_COPY);
            }
        }
    });
}

/// Whether the entry is in SQL of our own, which asks for no rights.
unsafe fn is_trusted(query: *mut pg_sys::Query, entry: &mut RangeTblEntry) -> bool {
    #[cfg(not(feature = "pg15"))]
    if entry.perminfoindex == 0 {
        return true;
    }
    raw_node::permissions(query, entry).requiredPerms == 0
}

/// Whether the scan wants something that only a stored row has. An address will do for SQL of our own.
unsafe fn needs_stored_rows(rel: &RelOptInfo, entry: &RangeTblEntry, is_trusted: bool) -> bool {
    let is_system = |node, _| {
        raw_node::cast::<pg_sys::Var>(node, NodeTag::T_Var).is_some_and(|var| match i32::from(var.varattno) {
            0.. | pg_sys::TableOidAttributeNumber => false,
            number => !is_trusted || number != pg_sys::SelfItemPointerAttributeNumber,
        })
    };
    let filters = pg_sys::extract_actual_clauses(rel.baserestrictinfo, false);
    !entry.tablesample.is_null()
        || [(*rel.reltarget).exprs, filters].iter().any(|list| raw_node::any(list.cast(), is_system))
}

unsafe extern "C-unwind" fn set_paths(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: pg_sys::Index,
    entry: *mut RangeTblEntry,
) {
    if let Some(next) = NEXT_PATH_HOOK.get() {
        next(root, rel, index, entry);
    }
    let (rel, entry) = (&mut *rel, &mut *entry);
    let is_table = entry.rtekind == pg_sys::RTEKind::RTE_RELATION && entry.relkind as u8 == pg_sys::RELKIND_RELATION;
    if !is_table || entry.inh || is_builtin(entry.relid) || (*(*root).parse).resultRelation == index as i32 {
        return;
    }
    boundary(|| {
        let (table, is_trusted) = (entry.relid.to_u32(), is_trusted((*root).parse, entry));
        let can_substitute = || (*root).rowMarks.is_null() && !needs_stored_rows(rel, entry, is_trusted);
        let is_cheap = || raw_node::each::<Path>(rel.pathlist).iter().any(|path| path.total_cost <= CHEAP_SCAN);
        match (handlers().treatment)(table) {
            Treatment::Substituted if needs_stored_rows(rel, entry, is_trusted) => {
                let message = format!("cannot lock, sample or read system columns of {} here", relation::name(table));
                Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                    .detail("It is being read with its pending changes, which are not stored yet.")
                    .hint("Read it with pg_trickle.fresh_reads off, and before the transaction changes its sources.")
                    .raise()
            }
            Treatment::Substituted => substitute(root, rel),
            Treatment::SubstitutedIfCheap if can_substitute() && is_cheap() => substitute(root, rel),
            Treatment::Unwatched if can_substitute() => {
                // Such a plan adds no rows, and so is as plain as any to one who wants them.
                (handlers().note_plain)(table, is_trusted);
                replace(root, rel, |stored| vec![stored_path(without_bitmap(stored))]);
            }
            _ => (handlers().note_plain)(table, is_trusted),
        }
    });
}

/// Gives the relation the paths that `make` makes of those that scan whole stored rows.
unsafe fn replace(root: *mut PlannerInfo, rel: &mut RelOptInfo, make: impl Fn(*mut Path) -> Vec<*mut Path>) {
    if pg_sys::is_dummy_rel(rel) {
        return;
    }
    let mut stored = raw_node::each::<Path>(rel.pathlist);
    for path in stored.iter_mut().filter(|path| path.pathtype == NodeTag::T_IndexOnlyScan) {
        path.pathtype = NodeTag::T_IndexScan;
    }
    stored
        .retain(|path| matches!(path.pathtype, NodeTag::T_SeqScan | NodeTag::T_IndexScan | NodeTag::T_BitmapHeapScan));
    if !stored.iter().any(|path| pg_sys::bms_equal(required_outer(*path), rel.lateral_relids)) {
        stored.push(&mut *pg_sys::create_seqscan_path(root, rel, rel.lateral_relids, 0));
    }
    (rel.pathlist, rel.partial_pathlist, rel.consider_parallel) = (null_mut(), null_mut(), false);
    stored.into_iter().flat_map(|path| make(path)).for_each(|path| pg_sys::add_path(rel, path));
}

unsafe fn substitute(root: *mut PlannerInfo, rel: &mut RelOptInfo) {
    let parent = std::ptr::from_mut(rel);
    replace(root, rel, |stored| {
        let (both, outer) = (|| raw_node::list([stored_path(stored), added_path(stored)]), required_outer(stored));
        let none = null_mut();
        let mut paths =
            vec![pg_sys::create_append_path(root, parent, both(), none, none, outer, 0, false, -1.0).cast()];
        if !(*stored).pathkeys.is_null() && outer.is_null() {
            paths.push(pg_sys::create_merge_append_path(root, parent, both(), (*stored).pathkeys, outer).cast());
        }
        paths.iter().for_each(|path: &*mut Path| (**path).rows = (*stored).rows);
        paths
    });
}

unsafe fn required_outer(path: *const Path) -> pg_sys::Relids {
    (*path).param_info.as_ref().map_or(null_mut(), |parameters| parameters.ppi_req_outer)
}

/// A bitmap scan needs an MVCC snapshot. One that is of a single B-tree can do without the bitmap.
unsafe fn without_bitmap(path: *mut Path) -> *mut Path {
    let bitmap = raw_node::cast::<pg_sys::BitmapHeapPath>(path.cast(), NodeTag::T_BitmapHeapPath);
    let index =
        bitmap.and_then(|bitmap| raw_node::cast::<pg_sys::IndexPath>(bitmap.bitmapqual.cast(), NodeTag::T_IndexPath));
    let serves = |index: &&mut pg_sys::IndexPath| {
        (*index.indexinfo).relam == pg_sys::BTREE_AM_OID && index.path.param_info == (*path).param_info
    };
    let Some(index) = index.filter(serves) else { return path };
    let plain = raw_node::make::<pg_sys::IndexPath>(NodeTag::T_IndexPath);
    *plain = *index;
    plain.path = Path { type_: NodeTag::T_IndexPath, pathtype: NodeTag::T_IndexScan, ..*path };
    plain.indexscandir = pg_sys::ScanDirection::ForwardScanDirection;
    &raw mut plain.path
}

unsafe fn custom_path<'a>(like: *mut Path, methods: &'static Methods<pg_sys::CustomPathMethods>) -> &'a mut CustomPath {
    let custom = raw_node::make::<CustomPath>(NodeTag::T_CustomPath);
    custom.path = Path { type_: NodeTag::T_CustomPath, pathtype: NodeTag::T_CustomScan, parallel_safe: false, ..*like };
    (custom.methods, custom.flags) = (&methods.0, pg_sys::CUSTOMPATH_SUPPORT_PROJECTION);
    custom
}

unsafe fn stored_path(stored: *mut Path) -> *mut Path {
    let custom = custom_path(stored, &STORED);
    custom.custom_paths = raw_node::list([stored]);
    &raw mut custom.path
}

/// How many rows are pending is not known yet. They are taken to be few.
unsafe fn added_path(stored: *mut Path) -> *mut Path {
    let path = &mut custom_path(stored, &ADDED).path;
    (path.rows, path.startup_cost, path.total_cost, path.pathkeys) = (1.0, 0.0, pg_sys::cpu_tuple_cost, null_mut());
    path
}

static STORED: Methods<pg_sys::CustomPathMethods> = Methods(pg_sys::CustomPathMethods {
    CustomName: stored_scan::NAME,
    PlanCustomPath: Some(plan),
    ReparameterizeCustomPathByChild: None,
});

static ADDED: Methods<pg_sys::CustomPathMethods> =
    Methods(pg_sys::CustomPathMethods { CustomName: added_scan::NAME, ..STORED.0 });

unsafe extern "C-unwind" fn plan(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    path: *mut CustomPath,
    targets: *mut List,
    clauses: *mut List,
    children: *mut List,
) -> *mut pg_sys::Plan {
    boundary(|| {
        let custom = raw_node::make::<pg_sys::CustomScan>(NodeTag::T_CustomScan);
        (custom.flags, custom.scan.scanrelid) = ((*path).flags, (*rel).relid);
        (custom.scan.plan.targetlist, custom.scan.plan.qual) =
            (targets, pg_sys::extract_actual_clauses(clauses, false));
        match raw_node::items::<pg_sys::Plan>(children)[..] {
            [child] => {
                (custom.methods, custom.custom_plans) = (&stored_scan::METHODS.0, raw_node::list([bare(child, rel)]))
            }
            _ => (custom.methods, custom.custom_private) = (&added_scan::METHODS.0, shareable(root, rel, clauses)),
        }
        &raw mut custom.scan.plan
    })
}

/// The scan with no filter, since the query's expressions must not meet a hidden row.
unsafe fn bare(mut scan: *mut pg_sys::Plan, rel: *mut RelOptInfo) -> *mut pg_sys::Plan {
    // A condition that reads no row is tested above the scan, and above ours as well.
    while (*scan).type_ == NodeTag::T_Result {
        scan = (*scan).lefttree;
    }
    // With nothing to select, a bitmap scan would not fetch the rows.
    let number = pg_sys::SelfItemPointerAttributeNumber as i16;
    let address = pg_sys::makeVar((*rel).relid as _, number, pg_sys::TIDOID, -1, pg_sys::InvalidOid, 0);
    (*scan).targetlist = raw_node::list([pg_sys::makeTargetEntry(address.cast(), 1, null_mut(), false)]);
    (*scan).qual = null_mut();
    scan
}

/// The positions of the clauses that a substitute may be told of. Under a policy, those are only the
/// policy's own: otherwise a reader could tell, by whether a read fails, which hidden row makes it fail.
unsafe fn shareable(root: *mut PlannerInfo, rel: *mut RelOptInfo, clauses: *mut List) -> *mut List {
    let entry = &**(*root).simple_rte_array.add((*rel).relid as usize);
    let policies = raw_node::items::<List>(entry.securityQuals).len() as u32;
    let clauses = raw_node::each::<pg_sys::RestrictInfo>(clauses).into_iter().filter(|clause| !clause.pseudoconstant);
    let wanted = (0..).zip(clauses).filter(|(_, clause)| policies == 0 || clause.security_level < policies);
    wanted.fold(null_mut(), |list, (position, _)| pg_sys::lappend_int(list, position))
}
