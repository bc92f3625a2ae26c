//! Tables and views, and what the system catalogs say of them.

use super::datum::DatumLayout;
use super::lock::Lock;
use super::{Oid, Snapshot, ffi, may_release, raw_node, text, type_cache, type_of};
use crate::dvm::types::Type;
use pgrx::pg_sys;
use std::rc::Rc;

/// A table, and whether its partitions or children are read with it.
pub type SourceId = (Oid, bool);

/// Some of the values that [`kind`] gives.
pub mod kinds {
    pub use pgrx::pg_sys::{
        RELKIND_FOREIGN_TABLE as FOREIGN_TABLE, RELKIND_MATVIEW as MATERIALIZED_VIEW,
        RELKIND_PARTITIONED_TABLE as PARTITIONED_TABLE, RELKIND_RELATION as TABLE, RELKIND_VIEW as VIEW,
    };
}

/// A column that has not been dropped.
#[derive(Clone, Debug)]
pub struct Attribute {
    pub number: i16,
    pub name: String,
    type_oid: Oid,
    modifier: i32,
    collation: Oid,
    pub is_not_null: bool,
    /// It is generated when it is read, and not stored.
    pub is_virtual: bool,
}

impl Attribute {
    pub fn ty(&self) -> Rc<Type> {
        type_of(self.type_oid, self.modifier, self.collation)
    }
}

/// An index of a table.
pub struct Index {
    pub oid: Oid,
    /// The attribute of each key, or zero for an expression.
    pub keys: Vec<i16>,
    pub is_btree: bool,
    /// It is the primary key, or the replica identity.
    pub is_identity: bool,
    pub is_unique: bool,
    /// Its constraint cannot be deferred.
    pub is_immediate: bool,
    /// It is unique or an exclusion constraint.
    pub constrains: bool,
    /// It is valid and covers every row.
    pub is_complete: bool,
    /// Otherwise it was built over updated rows, and lacks their versions that an old snapshot sees.
    pub suits_any_snapshot: bool,
}

impl Index {
    /// Whether no two rows agree on the columns `keys`, unless one of those is NULL.
    pub fn is_key(&self) -> bool {
        self.is_unique && self.is_complete && !self.keys.contains(&0)
    }
}

/// An open relation. Its lock is kept until the transaction ends.
pub struct Relation {
    pub(super) raw: pg_sys::Relation,
    pub(super) layouts: Vec<DatumLayout>,
    /// The position of each column that has not been dropped.
    pub(super) live: Vec<usize>,
}

impl Relation {
    pub fn try_open(oid: Oid, lock: Lock) -> Option<Self> {
        // SAFETY: the relation and its descriptor stay valid until it is closed.
        unsafe {
            let raw = pg_sys::try_relation_open(oid.into(), lock as i32).as_mut()?;
            let desc = pgrx::PgTupleDesc::from_pg_unchecked(raw.rd_att);
            let live = desc.iter().enumerate().filter(|(_, column)| !column.attisdropped).map(|(position, _)| position);
            Some(Self { layouts: DatumLayout::all(raw.rd_att), live: live.collect(), raw })
        }
    }

    pub fn open(oid: Oid, lock: Lock) -> Self {
        Self::try_open(oid, lock).unwrap_or_else(|| {
            crate::error::Error::new(crate::error::SqlState::UNDEFINED_TABLE, format!("relation {oid} does not exist"))
                .raise()
        })
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: the relation is open.
        unsafe { &*(*self.raw).rd_rel }
    }

    pub fn oid(&self) -> Oid {
        self.class().oid.to_u32()
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner.to_u32()
    }

    pub fn is_unlogged(&self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED
    }

    pub fn is_temporary(&self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
    }

    pub fn pages(&self) -> u32 {
        // SAFETY: the relation is open, and callers ask only of tables that have storage.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.raw, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// Of a table.
    pub fn fillfactor(&self) -> u8 {
        // SAFETY: the relation is open, and a table's options have this type.
        let options =
            self.has_storage().then(|| unsafe { (*self.raw).rd_options.cast::<pg_sys::StdRdOptions>().as_ref() });
        options.flatten().map_or(100, |options| options.fillfactor as u8)
    }

    /// It may say `true` of a table whose children are gone.
    pub fn may_have_children(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.raw).rd_rel).relhassubclass }
    }

    /// The planner's estimate.
    pub fn rows(&self) -> f64 {
        let (mut pages, mut rows, mut visible) = (0, 0.0, 0.0);
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::estimate_rel_size(self.raw, std::ptr::null_mut(), &raw mut pages, &raw mut rows, &raw mut visible)
        };
        rows
    }

    /// The number of its columns.
    pub fn width(&self) -> usize {
        self.live.len()
    }

    pub fn attributes(&self) -> Vec<Attribute> {
        // SAFETY: the relation is open, and a name is NUL-terminated.
        unsafe {
            let desc = pgrx::PgTupleDesc::from_pg_unchecked((*self.raw).rd_att);
            let attribute = |column: &pg_sys::FormData_pg_attribute| Attribute {
                number: column.attnum,
                name: text::string(column.attname.data.as_ptr()),
                type_oid: column.atttypid.to_u32(),
                modifier: column.atttypmod,
                collation: column.attcollation.to_u32(),
                is_not_null: column.attnotnull,
                is_virtual: column.attgenerated as u8 == b'v',
            };
            desc.iter().filter(|column| !column.attisdropped).map(attribute).collect()
        }
    }

    pub fn indexes(&self) -> Vec<Index> {
        // SAFETY: the relation is open, and each catalog row is read before it is released.
        unsafe {
            let index = |oid: pg_sys::Oid| {
                let row =
                    pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, oid.into()).as_mut()?;
                let form = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row);
                let is_partial =
                    !pg_sys::heap_attisnull(row, pg_sys::Anum_pg_index_indpred as i32, std::ptr::null_mut());
                let index = Index {
                    oid: oid.to_u32(),
                    keys: form.indkey.values.as_slice(form.indnkeyatts as usize).to_vec(),
                    is_btree: with_class(oid.to_u32(), |class| class.relam) == Some(pg_sys::BTREE_AM_OID),
                    is_identity: form.indisprimary || form.indisreplident,
                    is_unique: form.indisunique,
                    is_immediate: form.indimmediate,
                    constrains: form.indisunique || form.indisexclusion,
                    is_complete: form.indisvalid && !is_partial,
                    suits_any_snapshot: !form.indcheckxmin,
                };
                pg_sys::ReleaseSysCache(row);
                Some(index)
            };
            raw_node::oids(pg_sys::RelationGetIndexList(self.raw)).into_iter().filter_map(index).collect()
        }
    }

    /// Whether one of its indexes is a B-tree that sorts each column upward, as the column's type
    /// and collation do.
    pub fn is_in_default_order(&self, index: &Index) -> bool {
        // SAFETY: the relation is open, and the index has an entry in each array for each key.
        unsafe {
            let raw = pg_sys::index_open(index.oid.into(), Lock::AccessShare as i32);
            let attributes = self.attributes();
            let is_default = |(position, number): (usize, &i16)| {
                attributes.iter().find(|column| column.number == *number).is_some_and(|attribute| {
                    position < (*(*raw).rd_index).indnkeyatts as usize
                        && *(*raw).rd_indoption.add(position) == 0
                        && (*(*raw).rd_indcollation.add(position)).to_u32() == attribute.collation
                        && *(*raw).rd_opfamily.add(position)
                            == type_cache::cache_entry(attribute.type_oid.into()).btree_opf
                })
            };
            let all = index.is_btree && index.keys.iter().enumerate().all(is_default);
            pg_sys::index_close(raw, pg_sys::NoLock as i32);
            all
        }
    }

    pub fn has_checks(&self) -> bool {
        self.class().relchecks > 0
    }

    pub fn has_generated_columns(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { pgrx::PgTupleDesc::from_pg_unchecked((*self.raw).rd_att) }
            .iter()
            .any(|column| column.attgenerated != 0)
    }

    /// Whether row-level security is enabled on it.
    pub fn has_policies(&self) -> bool {
        self.class().relrowsecurity
    }

    /// Whether it is a view that reads its tables with the rights of its user.
    pub fn is_security_invoker(&self) -> bool {
        self.view_options().is_some_and(|options| options.security_invoker)
    }

    pub fn is_security_barrier(&self) -> bool {
        self.view_options().is_some_and(|options| options.security_barrier)
    }

    fn view_options(&self) -> Option<&pg_sys::ViewOptions> {
        // SAFETY: the relation is open, and a view's options have this type.
        (self.class().relkind as u8 == pg_sys::RELKIND_VIEW)
            .then(|| unsafe { (*self.raw).rd_options.cast::<pg_sys::ViewOptions>().as_ref() })?
    }

    /// Whether a statement or a cursor has it open, in a transaction that writes to it. Such a
    /// statement would not fire a trigger that is made now.
    pub fn may_be_open_for_writing(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe {
            (*self.raw).rd_refcnt > 1 && pg_sys::CheckRelationLockedByMe(self.raw, Lock::RowExclusive as i32, false)
        }
    }

    /// Whether a statement of this backend has written rows whose AFTER triggers are yet to fire, or may
    /// be evaluating one WHEN clause with another still to come. Deferred triggers do not count, once
    /// their statement is over.
    pub fn is_being_written(oid: Oid) -> bool {
        // SAFETY: the relation is open while its count is read.
        unsafe {
            let relation = Self::open(oid, Lock::AccessShare);
            let conditions = || relation.triggers().into_iter().filter(|trigger| trigger.is_conditional).count();
            let is_in_use = (*relation.raw).rd_refcnt > 1;
            // Two of the clauses are those of capture.
            relation.may_be_open_for_writing() && conditions() > 2
                || pg_sys::AfterTriggerPendingOnRel(oid.into()) && (is_in_use || super::trigger::depth() > 0)
        }
    }

    pub fn has_storage(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_RELATION
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: it is open.
            unsafe { pg_sys::relation_close(self.raw, pg_sys::NoLock as i32) }
        }
    }
}

pub fn find(schema: &str, name: &str) -> Option<Oid> {
    // SAFETY: lookups in the catalog cache, by NUL-terminated names.
    let oid = unsafe {
        pg_sys::get_relname_relid(text::allocate(name), pg_sys::get_namespace_oid(text::allocate(schema), true))
    };
    (oid != pg_sys::InvalidOid).then(|| oid.to_u32())
}

/// The relation's schema and name, unquoted.
pub fn names(oid: Oid) -> Option<(String, String)> {
    // SAFETY: lookups in the catalog cache, which give null or a NUL-terminated name.
    unsafe {
        let name = text::optional(pg_sys::get_rel_name(oid.into()))?;
        Some((text::optional(pg_sys::get_namespace_name(pg_sys::get_rel_namespace(oid.into())))?, name))
    }
}

/// The relation's name as SQL, with its schema.
pub fn name(oid: Oid) -> String {
    names(oid)
        .map_or_else(|| oid.to_string(), |(schema, name)| format!("{}.{}", text::quoted(&schema), text::quoted(&name)))
}

/// `relkind`, or zero if there is no such relation.
pub fn kind(oid: Oid) -> u8 {
    // SAFETY: a lookup in the catalog cache.
    unsafe { pg_sys::get_rel_relkind(oid.into()) as u8 }
}

pub fn exists(oid: Oid) -> bool {
    kind(oid) != 0
}

/// Takes no lock.
pub fn owner(oid: Oid) -> Option<Oid> {
    with_class(oid, |class| class.relowner.to_u32())
}

fn with_class<T>(oid: Oid, read: fn(&pg_sys::FormData_pg_class) -> T) -> Option<T> {
    // SAFETY: the catalog row is read before it is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, pg_sys::Oid::from(oid).into())
            .as_mut()?;
        let value = read(&*pg_sys::heap_tuple_get_struct(row));
        pg_sys::ReleaseSysCache(row);
        Some(value)
    }
}

/// A right on a table.
#[derive(Clone, Copy)]
pub enum Privilege {
    Select = pg_sys::ACL_SELECT as isize,
    Trigger = pg_sys::ACL_TRIGGER as isize,
    Truncate = pg_sys::ACL_TRUNCATE as isize,
}

pub fn allows(oid: Oid, role: Oid, privilege: Privilege) -> bool {
    // SAFETY: lookups in the catalog cache.
    unsafe { pg_sys::pg_class_aclcheck(oid.into(), role.into(), privilege as _) == pg_sys::AclResult::ACLCHECK_OK }
}

/// Whether the role has MAINTAIN on it, which came with PostgreSQL 17.
pub fn allows_maintenance(oid: Oid, role: Oid) -> bool {
    const ACL_MAINTAIN: u32 = 1 << 14;
    // SAFETY: lookups in the catalog cache.
    super::MAJOR_VERSION >= 17
        && unsafe {
            pg_sys::pg_class_aclcheck(oid.into(), role.into(), ACL_MAINTAIN as _) == pg_sys::AclResult::ACLCHECK_OK
        }
}

/// Whether row-level security limits what the role sees of the table.
pub fn applies_policies(oid: Oid, role: Oid) -> bool {
    // SAFETY: lookups in the catalog cache.
    let outcome = unsafe { pg_sys::check_enable_rls(oid.into(), role.into(), true) };
    outcome == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
}

/// The relation with its partitions or children, at any depth, each locked. Temporary children
/// belong to one session, and are left out.
pub fn family(oid: Oid, lock: Lock) -> Vec<Oid> {
    super::lock::relation(oid, lock);
    inheritors(oid, lock as i32)
}

/// Like `family`, but it takes no lock, and so may be out of date at once.
pub fn glimpse_family(oid: Oid) -> Vec<Oid> {
    inheritors(oid, pg_sys::NoLock as i32)
}

fn inheritors(oid: Oid, lock: i32) -> Vec<Oid> {
    let is_shared = |member: &Oid| {
        with_class(*member, |class| class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP).unwrap_or(false)
    };
    // SAFETY: it returns a list of OIDs.
    let find = || unsafe { raw_node::oids(ffi::find_all_inheritors(oid.into(), lock, std::ptr::null_mut())) };
    // The active snapshot decides whether a partition that is being detached still counts.
    let all = Snapshot::latest().activate(find);
    all.into_iter().map(|member| member.to_u32()).filter(is_shared).collect()
}

/// The tables of which it is a partition or a child, at any depth. Takes no lock on them.
pub fn ancestors(oid: Oid) -> Vec<Oid> {
    // SAFETY: it searches pg_inherits.
    if !unsafe { ffi::has_superclass(oid.into()) } {
        return Vec::new();
    }
    super::spi::oids(&format!(
        "WITH RECURSIVE above (oid) AS (
             SELECT {oid}::oid UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = oid)
         SELECT oid FROM above WHERE oid <> {oid}"
    ))
}

/// Whether a query of one of its ancestors reads it. Takes no lock.
pub fn is_member(oid: Oid, ancestor: Oid) -> bool {
    let is_shared = with_class(oid, |class| class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP).unwrap_or(false);
    let path = format!(
        "WITH RECURSIVE above (oid) AS (
             SELECT {oid}::oid UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = oid AND NOT inhdetachpending)
         SELECT oid FROM above"
    );
    is_shared && super::spi::oids(&path).contains(&ancestor)
}

/// The table of which it is a partition.
pub fn partitioned_parent(oid: Oid) -> Option<Oid> {
    let is_partition = with_class(oid, |class| class.relispartition)?;
    is_partition
        .then(|| super::spi::oids(&format!("SELECT inhparent FROM pg_inherits WHERE inhrelid = {oid}")).pop())?
}

/// If it or a table above it is a partition by a range of just this column: the word that all its values are below.
pub fn upper_bound(oid: Oid, column: &str) -> Option<i64> {
    let parent = partitioned_parent(oid)?;
    let bounds = super::spi::select(&format!(
        "SELECT relpartbound::text FROM pg_class, pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
         WHERE oid = {oid} AND partrelid = {parent} AND (partstrat, partnatts) = ('r', 1) AND attname = {}
         AND (SELECT opcdefault FROM pg_opclass WHERE oid = partclass[0])",
        text::literal(column)
    ));
    // SAFETY: the text is a bound as the server wrote it, and a constant that is passed by value is its word.
    let end = bounds.first().and_then(|row| text::of(&row[0])).and_then(|bound| unsafe {
        let bound = &*pg_sys::stringToNode(text::allocate(&bound)).cast::<pg_sys::PartitionBoundSpec>();
        let end = raw_node::each::<pg_sys::PartitionRangeDatum>(bound.upperdatums).pop()?;
        let end = raw_node::cast::<pg_sys::Const>(end.value, pg_sys::NodeTag::T_Const).filter(|end| end.constbyval)?;
        DatumLayout::Word(end.constlen as u8).read(end.constvalue, end.constisnull).word()
    });
    end.or_else(|| upper_bound(parent, column))
}

/// Has every backend forget what it has cached of the relation, once this command is visible to it.
pub fn invalidate(oid: Oid) {
    if exists(oid) {
        // SAFETY: the relation exists.
        unsafe { pg_sys::CacheInvalidateRelcacheByRelid(oid.into()) }
    }
}

pub fn next_value(sequence: Oid) -> i64 {
    // SAFETY: it checks that the relation is a sequence.
    unsafe { ffi::nextval_internal(sequence.into(), false) }
}
