//! The nodes of a query and its clauses, under the server's names for them.

use super::handle::{Field, handles, plain_fields};
use super::{Handle, Memory, Node, TableFunc, ValueType, Var};
use crate::dvm::logical::frame::FrameMode;
use crate::pg::{Oid, ffi, raw_node};
use pgrx::pg_sys::{self, RTEKind};
use std::ptr::null_mut;

/// What a [`RangeTblEntry`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Relation,
    Subquery,
    Join,
    Functions,
    TableFunction,
    Values,
    Cte,
    Other,
}

/// Which sides of a [`JoinExpr`] keep their rows that have no partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

/// The operator of a [`SetOperationStmt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

/// Where a window's frame starts or ends.
#[derive(Clone, Copy)]
pub enum FrameEdge<'a> {
    CurrentRow,
    Unbounded {
        preceding: bool,
    },
    /// `in_range` is the function that tests an offset of RANGE.
    Offset {
        preceding: bool,
        offset: Node<'a>,
        in_range: Oid,
    },
}

/// What EXCLUDE takes out of a window's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameExclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}

plain_fields! {
    RTEKind::Type => EntryKind: |raw| match raw {
        RTEKind::RTE_RELATION => Self::Relation,
        RTEKind::RTE_SUBQUERY => Self::Subquery,
        RTEKind::RTE_JOIN => Self::Join,
        RTEKind::RTE_FUNCTION => Self::Functions,
        RTEKind::RTE_TABLEFUNC => Self::TableFunction,
        RTEKind::RTE_VALUES => Self::Values,
        RTEKind::RTE_CTE => Self::Cte,
        _ => Self::Other,
    };
    pg_sys::JoinType::Type => JoinKind: |raw| match raw {
        pg_sys::JoinType::JOIN_INNER => Self::Inner,
        pg_sys::JoinType::JOIN_LEFT => Self::Left,
        pg_sys::JoinType::JOIN_RIGHT => Self::Right,
        pg_sys::JoinType::JOIN_FULL => Self::Full,
        _ => unreachable!("only the planner makes other joins"),
    };
    pg_sys::SetOperation::Type => SetOperator: |raw| match raw {
        pg_sys::SetOperation::SETOP_UNION => Self::Union,
        pg_sys::SetOperation::SETOP_INTERSECT => Self::Intersect,
        _ => Self::Except,
    };
}

handles! {
    /// An analysed SELECT.
    Query(T_Query) {
        pub ctes: Vec<CommonTableExpr<'a>> = cteList,
        pub range_table: Vec<RangeTblEntry<'a>> = rtable,
        pub join_tree: FromExpr<'a> = jointree,
        pub targets: Vec<TargetEntry<'a>> = targetList,
        pub group_by: Vec<SortGroupClause<'a>> = groupClause,
        pub having: Option<Node<'a>> = havingQual,
        pub windows: Vec<WindowClause<'a>> = windowClause,
        /// The keys of DISTINCT or DISTINCT ON.
        pub distinct: Vec<SortGroupClause<'a>> = distinctClause,
        pub order_by: Vec<SortGroupClause<'a>> = sortClause,
        pub offset: Option<Node<'a>> = limitOffset,
        pub limit: Option<Node<'a>> = limitCount,
        pub set_operations: Option<Node<'a>> = setOperations,
        pub has_aggregates: bool = hasAggs,
        pub has_grouping_sets: bool = groupingSets,
        pub has_window_functions: bool = hasWindowFuncs,
        pub has_set_returning_targets: bool = hasTargetSRFs,
        pub has_distinct_on: bool = hasDistinctOn,
        pub has_row_locks: bool = rowMarks,
        pub(super) has_recursive: bool = hasRecursive,
        limit_option: pg_sys::LimitOption::Type = limitOption,
    }

    /// A table, subquery, join or other source of rows. The fields of other kinds are empty.
    RangeTblEntry(T_RangeTblEntry) {
        pub kind: EntryKind = rtekind,
        /// False of the entries for the view itself, which a view's query has before version 16.
        pub is_in_from: bool = inFromCl,
        pub relation: Oid = relid,
        pub relation_kind: u8 = relkind,
        pub with_children: bool = inh,
        pub is_sampled: bool = tablesample,
        pub subquery: Query<'a> = subquery,
        pub functions: Vec<RangeTblFunction<'a>> = functions,
        pub with_ordinality: bool = funcordinality,
        pub table_function: TableFunc<'a> = tablefunc,
        pub cte_name: String = ctename,
        pub cte_levels_up: u32 = ctelevelsup,
        /// It reads a recursive CTE from within.
        pub is_self_reference: bool = self_reference,
        /// It is a subquery that stands for a security-barrier view.
        pub is_barrier: bool = security_barrier,
        /// The conditions that row-level security puts on its rows.
        pub policies: Vec<Node<'a>> = securityQuals,
    }

    /// A function in FROM.
    RangeTblFunction(T_RangeTblFunction) {
        pub call: Node<'a> = funcexpr,
        /// Of the columns that the query declares for it.
        pub column_names: Vec<String> = funccolnames,
        oids: Vec<Oid> = funccoltypes,
        modifiers: Vec<i32> = funccoltypmods,
        collations: Vec<Oid> = funccolcollations,
    }

    /// FROM and WHERE.
    FromExpr(T_FromExpr) {
        pub items: Vec<FromItem<'a>> = fromlist,
        pub condition: Option<Node<'a>> = quals,
    }

    /// An item of FROM, or a side of a set operation, that is one entry of the range table.
    RangeTblRef(T_RangeTblRef) {
        pub entry: i32 = rtindex,
    }

    /// A JOIN.
    JoinExpr(T_JoinExpr) {
        pub kind: JoinKind = jointype,
        pub left: FromItem<'a> = larg,
        pub right: FromItem<'a> = rarg,
        pub condition: Option<Node<'a>> = quals,
        pub has_using: bool = usingClause,
        pub entry: i32 = rtindex,
    }

    /// An item of a select list, or an argument of an aggregate.
    TargetEntry(T_TargetEntry) {
        pub value: Node<'a> = expr,
        /// The number by which clauses refer to it, or zero.
        pub reference: u32 = ressortgroupref,
        /// It is there for a clause, and is no part of the result.
        pub is_junk: bool = resjunk,
    }

    /// A key of ORDER BY, GROUP BY, PARTITION BY or DISTINCT.
    SortGroupClause(T_SortGroupClause) {
        /// As in [`TargetEntry::reference`].
        pub reference: u32 = tleSortGroupRef,
        pub sort_operator: Oid = sortop,
        pub nulls_first: bool = nulls_first,
    }

    /// A window, named or not.
    WindowClause(T_WindowClause) {
        pub number: u32 = winref,
        pub partition_by: Vec<SortGroupClause<'a>> = partitionClause,
        pub order_by: Vec<SortGroupClause<'a>> = orderClause,
        options: i32 = frameOptions,
        start_offset: Option<Node<'a>> = startOffset,
        end_offset: Option<Node<'a>> = endOffset,
        start_in_range: Oid = startInRangeFunc,
        end_in_range: Oid = endInRangeFunc,
    }

    /// UNION, INTERSECT or EXCEPT. Each side is another, or a [`RangeTblRef`].
    SetOperationStmt(T_SetOperationStmt) {
        pub operator: SetOperator = op,
        pub is_all: bool = all,
        pub left: Node<'a> = larg,
        pub right: Node<'a> = rarg,
        pub type_oids: Vec<Oid> = colTypes,
        pub collations: Vec<Oid> = colCollations,
        modifiers: Vec<i32> = colTypmods,
    }

    /// An item of WITH.
    CommonTableExpr(T_CommonTableExpr) {
        pub name: String = ctename,
        pub query: Query<'a> = ctequery,
        pub is_recursive: bool = cterecursive,
        /// Not counting itself.
        pub readers: i32 = cterefcount,
        pub search: Option<CTESearchClause<'a>> = search_clause,
        pub cycle: Option<CTECycleClause<'a>> = cycle_clause,
        pub column_names: Vec<String> = ctecolnames,
        oids: Vec<Oid> = ctecoltypes,
        modifiers: Vec<i32> = ctecoltypmods,
        collations: Vec<Oid> = ctecolcollations,
    }

    /// The SEARCH of a recursive CTE.
    CTESearchClause(T_CTESearchClause) {
        pub is_breadth_first: bool = search_breadth_first,
        pub columns: Vec<String> = search_col_list,
        pub sequence_column: String = search_seq_column,
    }

    /// The CYCLE of a recursive CTE.
    CTECycleClause(T_CTECycleClause) {
        pub columns: Vec<String> = cycle_col_list,
        pub mark_column: String = cycle_mark_column,
        pub mark_value: Node<'a> = cycle_mark_value,
        pub mark_default: Node<'a> = cycle_mark_default,
        pub path_column: String = cycle_path_column,
        oid: Oid = cycle_mark_type,
        modifier: i32 = cycle_mark_typmod,
        collation: Oid = cycle_mark_collation,
    }
}

/// An item of FROM, or a side of a join.
#[derive(Clone, Copy)]
pub enum FromItem<'a> {
    Entry(RangeTblRef<'a>),
    Join(JoinExpr<'a>),
}

impl<'a> Handle<'a> for FromItem<'a> {
    fn of(node: Node<'a>) -> Option<Self> {
        node.cast().map(Self::Entry).or_else(|| node.cast().map(Self::Join))
    }
}

impl<'a> From<FromItem<'a>> for Node<'a> {
    fn from(item: FromItem<'a>) -> Self {
        match item {
            FromItem::Entry(reference) => reference.node(),
            FromItem::Join(join) => join.node(),
        }
    }
}

impl<'a> Query<'a> {
    /// The entry at a range table index, which counts from one.
    pub fn entry(self, index: i32) -> RangeTblEntry<'a> {
        // SAFETY: the query is valid, and the index is checked.
        unsafe { Field::read(self.0.memory, std::ptr::from_mut(raw_node::range_entry(self.raw(), index))) }
    }

    /// Each column of an entry, with its name. Dropped columns are left out.
    pub fn columns_of(self, index: i32) -> Vec<(String, Node<'a>)> {
        let (entry, memory) = (self.entry(index), self.0.memory);
        // SAFETY: the entry is valid, and the nodes are made in its memory.
        unsafe {
            let columns = memory.enter(|| raw_node::expand(entry.raw(), index));
            columns.into_iter().map(|(name, column)| (name, Field::read(memory, column))).collect()
        }
    }

    /// The attributes that the query reads of one of its relations. Zero stands for the whole row.
    pub fn selected_attributes(self, entry: RangeTblEntry<'a>) -> Vec<i16> {
        // SAFETY: both are valid, and the server checks that the query has permissions for the entry.
        let set = unsafe { raw_node::permissions(self.raw(), &mut *entry.raw()).selectedCols };
        // SAFETY: the set is valid or null.
        let after = |last: &i32| Some(unsafe { pg_sys::bms_next_member(set, *last) }).filter(|next| *next >= 0);
        let members = std::iter::successors(Some(-1), after).skip(1);
        members.map(|member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16).collect()
    }

    /// The expression that a key of one of its clauses refers to.
    pub fn key(self, clause: SortGroupClause<'a>) -> Node<'a> {
        // SAFETY: both are valid, and the server fails if there is no such target.
        unsafe { self.0.memory.make(|| pg_sys::get_sortgroupclause_expr(clause.raw(), (*self.raw()).targetList)) }
    }

    /// The sets that ROLLUP, CUBE and GROUPING SETS come to, as the references of their keys.
    pub fn grouping_sets(self) -> Vec<Vec<i32>> {
        // SAFETY: the query is valid, and the result is a list of lists of integers.
        unsafe {
            let sets = ffi::expand_grouping_sets((*self.raw()).groupingSets, (*self.raw()).groupDistinct, -1);
            raw_node::items(sets).into_iter().map(|set| raw_node::integers(set)).collect()
        }
    }

    /// Whether it makes its rows of each row of FROM by itself.
    pub fn is_row_by_row(self) -> bool {
        let is_grouped =
            self.has_aggregates() || self.has_grouping_sets() || !self.group_by().is_empty() || self.having().is_some();
        let has_more = [self.set_operations(), self.limit(), self.offset()].iter().any(Option::is_some);
        !is_grouped && !has_more && !self.has_window_functions() && self.distinct().is_empty()
    }

    /// Puts a condition of row-level security on the relation at `index`, which then counts as reading
    /// its columns. Returns the copy of it that the entry has.
    pub fn restrict_entry(self, index: i32, condition: Node<'a>) -> Node<'a> {
        let entry = self.entry(index);
        // SAFETY: the nodes are valid, the server checks that the entry has permissions, and only a copy
        // is changed.
        unsafe {
            self.0.memory.make(|| {
                let copy = raw_node::copy(condition.raw::<pg_sys::Node>());
                ffi::ChangeVarNodes(copy, 1, index, 0);
                let selected = &raw mut raw_node::permissions(self.raw(), &mut *entry.raw()).selectedCols;
                raw_node::walk(copy, |node, depth| {
                    if let Some(var) = raw_node::cast::<pg_sys::Var>(node, pg_sys::NodeTag::T_Var)
                        .filter(|var| var.varlevelsup == depth)
                    {
                        *selected = pg_sys::bms_add_member(
                            *selected,
                            i32::from(var.varattno) - pg_sys::FirstLowInvalidHeapAttributeNumber,
                        );
                    }
                    true
                });
                (*entry.raw()).securityQuals = raw_node::list([copy]);
                copy
            })
        }
    }

    pub fn limits_with_ties(self) -> bool {
        self.limit_option() == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES
    }

    pub fn is_parallel_safe(self) -> bool {
        // SAFETY: the query is valid.
        unsafe { pg_sys::max_parallel_hazard(self.raw()) as u8 == pg_sys::PROPARALLEL_SAFE }
    }

    pub fn remove_limit(self) {
        // SAFETY: the query is valid, and the field is optional.
        unsafe { (*self.raw()).limitCount = null_mut() }
    }

    /// Removes FOR UPDATE and its kin, also from the queries within.
    pub fn remove_row_locks(self) {
        // SAFETY: the query is valid, and no cache shares it.
        unsafe { crate::pg::query::drop_row_locks(self.raw()) }
    }

    /// Locks the relations that it names, and takes note of the columns that they have lost.
    pub fn lock_relations(self) {
        // SAFETY: the query is valid, and what is put into it is made in its memory.
        self.0.memory.enter(|| unsafe { pg_sys::AcquireRewriteLocks(self.raw(), true, false) });
    }

    /// In the targets and HAVING, writes out the references to columns of joins and to grouping
    /// keys, so that equal expressions are written alike.
    pub fn flatten_references(self) {
        let query = self.raw();
        // SAFETY: the query is valid, and each part is replaced by a like one made in its memory.
        self.0.memory.enter(|| unsafe {
            let flatten = |node: *mut pg_sys::Node| {
                #[cfg(feature = "pg18")]
                let node =
                    if (*query).hasGroupRTE { pg_sys::flatten_group_exprs(null_mut(), query, node) } else { node };
                #[cfg(feature = "pg15")]
                return pg_sys::flatten_join_alias_vars(query, node);
                #[cfg(not(feature = "pg15"))]
                pg_sys::flatten_join_alias_vars(null_mut(), query, node)
            };
            (*query).targetList = flatten((*query).targetList.cast()).cast();
            (*query).havingQual = flatten((*query).havingQual);
        });
    }
}

impl<'a> RangeTblEntry<'a> {
    /// The rows of VALUES.
    pub fn values(self) -> Vec<Vec<Node<'a>>> {
        // SAFETY: the entry is valid, and the field is a list of lists of nodes.
        unsafe {
            let rows = raw_node::items::<pg_sys::List>((*self.raw()).values_lists);
            rows.into_iter().map(|row| Field::read(self.0.memory, row)).collect()
        }
    }

    /// What a column of a join stands for. `None` if `column` is no such thing.
    pub fn join_column(self, column: Var<'a>) -> Option<Node<'a>> {
        let position = usize::try_from(column.attribute()).ok()?.checked_sub(1)?;
        // SAFETY: the entry is valid, and the field is a list of nodes and nulls.
        unsafe { self.0.memory.optional(*raw_node::items::<pg_sys::Node>((*self.raw()).joinaliasvars).get(position)?) }
    }

    /// Makes the entry of a view one of a subquery, under the same names.
    pub fn replace_view(self, subquery: Query<'a>, is_barrier: bool) {
        let entry = self.raw();
        // SAFETY: every entry has an `eref`, and all that is put into it is of its memory.
        self.0.memory.enter(|| unsafe {
            (*entry).alias = pg_sys::makeAlias((*(*entry).eref).aliasname, (*(*entry).eref).colnames);
            ((*entry).rtekind, (*entry).subquery, (*entry).inh) = (RTEKind::RTE_SUBQUERY, subquery.raw(), false);
            (*entry).security_barrier = is_barrier;
        });
    }
}

impl RangeTblFunction<'_> {
    /// Of the columns that the query declares for it.
    pub fn column_types(self) -> Vec<ValueType> {
        ValueType::zip(self.oids(), self.modifiers(), self.collations())
    }
}

impl SetOperationStmt<'_> {
    pub fn column_types(self) -> Vec<ValueType> {
        ValueType::zip(self.type_oids(), self.modifiers(), self.collations())
    }
}

impl CommonTableExpr<'_> {
    /// Without the columns that SEARCH and CYCLE add.
    pub fn column_types(self) -> Vec<ValueType> {
        ValueType::zip(self.oids(), self.modifiers(), self.collations())
    }
}

impl CTECycleClause<'_> {
    pub fn mark_type(self) -> ValueType {
        ValueType { oid: self.oid(), modifier: self.modifier(), collation: self.collation() }
    }
}

impl<'a> WindowClause<'a> {
    fn has(self, options: u32) -> bool {
        self.options() as u32 & options != 0
    }

    pub fn mode(self) -> FrameMode {
        match () {
            () if self.has(pg_sys::FRAMEOPTION_ROWS) => FrameMode::Rows,
            () if self.has(pg_sys::FRAMEOPTION_GROUPS) => FrameMode::Groups,
            () => FrameMode::Range,
        }
    }

    /// The start and the end of its frame.
    pub fn edges(self) -> [FrameEdge<'a>; 2] {
        const PRECEDING: u32 =
            pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING | pg_sys::FRAMEOPTION_START_OFFSET_PRECEDING;
        // Each flag of the frame's end is twice that of its start.
        let edge = |shift: u32, offset, in_range| match (self.has(PRECEDING << shift), offset) {
            _ if self.has(pg_sys::FRAMEOPTION_START_CURRENT_ROW << shift) => FrameEdge::CurrentRow,
            (preceding, None) => FrameEdge::Unbounded { preceding },
            (preceding, Some(offset)) => FrameEdge::Offset { preceding, offset, in_range },
        };
        [edge(0, self.start_offset(), self.start_in_range()), edge(1, self.end_offset(), self.end_in_range())]
    }

    pub fn exclusion(self) -> FrameExclusion {
        match () {
            () if self.has(pg_sys::FRAMEOPTION_EXCLUDE_CURRENT_ROW) => FrameExclusion::CurrentRow,
            () if self.has(pg_sys::FRAMEOPTION_EXCLUDE_GROUP) => FrameExclusion::Group,
            () if self.has(pg_sys::FRAMEOPTION_EXCLUDE_TIES) => FrameExclusion::Ties,
            () => FrameExclusion::NoOthers,
        }
    }
}
