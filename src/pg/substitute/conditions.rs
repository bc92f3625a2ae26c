//! A scan's comparisons of a column with a value that is known before any row is read.

use crate::batch::Image;
use crate::pg::datum::{DatumLayout, Holder};
use crate::pg::lock::Lock;
use crate::pg::{Relation, is_builtin, raw_node, text};
use pgrx::pg_sys::{self, CustomScanState, Datum, List, Node, NodeTag};
use std::ptr::null_mut;

/// An operator, perhaps with ANY or ALL, between a column and a value.
struct Comparison {
    operator: pg_sys::Oid,
    collation: pg_sys::Oid,
    arguments: *mut List,
    /// The position of the column among the arguments.
    side: usize,
    column: *mut pg_sys::Var,
    value: *mut Node,
}

impl Comparison {
    unsafe fn of(clause: *mut Node) -> Option<Self> {
        let (operator, collation, arguments, sides) = match raw_node::tag(clause) {
            NodeTag::T_OpExpr => {
                clause.cast::<pg_sys::OpExpr>().as_ref().map(|op| (op.opno, op.inputcollid, op.args, 2))?
            }
            NodeTag::T_ScalarArrayOpExpr => {
                clause.cast::<pg_sys::ScalarArrayOpExpr>().as_ref().map(|op| (op.opno, op.inputcollid, op.args, 1))?
            }
            _ => return None,
        };
        let operands: [_; 2] = raw_node::items::<Node>(arguments).try_into().ok()?;
        (0..sides).find_map(|side| {
            let relabelled = raw_node::cast::<pg_sys::RelabelType>(operands[side], NodeTag::T_RelabelType);
            let column = relabelled.map_or(operands[side], |relabelled| relabelled.arg.cast());
            let column = raw_node::cast::<pg_sys::Var>(column, NodeTag::T_Var).filter(|var| var.varattno > 0)?;
            let value = operands[1 - side];
            let varies = |node, _| matches!(raw_node::tag(node), NodeTag::T_Var | NodeTag::T_SubPlan);
            let is_known = !raw_node::any(value, varies) && !pg_sys::contain_volatile_functions(value);
            is_known.then_some(Self { operator, collation, arguments, side, column, value })
        })
    }

    /// Whether the value can differ from one pass of the scan to the next.
    unsafe fn is_repeated(&self) -> bool {
        raw_node::any(self.value, |node, _| {
            raw_node::cast::<pg_sys::Param>(node, NodeTag::T_Param)
                .is_some_and(|param| param.paramkind == pg_sys::ParamKind::PARAM_EXEC)
        })
    }

    /// Whether another role may evaluate it on any row, under any settings.
    unsafe fn is_harmless(&self) -> bool {
        let function = pg_sys::get_opcode(self.operator);
        let is_order = is_builtin(self.operator)
            && ["=", "<", "<=", ">", ">="].contains(&&*text::string(pg_sys::get_opname(self.operator)));
        pg_sys::func_volatile(function) as u8 == pg_sys::PROVOLATILE_IMMUTABLE
            && (is_order || pg_sys::get_func_leakproof(function))
    }

    /// The column's position among those that have not been dropped.
    unsafe fn position(&self, table: &Relation) -> Option<usize> {
        table.live.binary_search(&((*self.column).varattno as usize - 1)).ok()
    }
}

/// `None` for NULL. It is allocated in the current memory context.
unsafe fn evaluate(value: *mut pg_sys::ExprState, node: *mut CustomScanState) -> Option<Datum> {
    let (function, mut is_null) = ((*value).evalfunc.expect("it has been compiled"), false);
    let datum = pg_sys::ffi::pg_guard_ffi_boundary(|| function(value, (*node).ss.ps.ps_ExprContext, &raw mut is_null));
    (!is_null).then_some(datum)
}

/// Conditions on the columns of a query's first relation, which hold no code or setting of the reader's.
pub struct Conditions {
    pub(in crate::pg) clauses: *mut List,
    /// It is the same only for the same conditions.
    pub text: String,
}

impl Conditions {
    pub const fn none() -> Self {
        Self { clauses: null_mut(), text: String::new() }
    }

    pub(super) unsafe fn of(node: *mut CustomScanState) -> Self {
        let plan = &*(*node).ss.ps.plan.cast::<pg_sys::CustomScan>();
        let table = Relation::open((*(*node).ss.ss_currentRelation).rd_id.to_u32(), Lock::AccessShare);
        let all = raw_node::items::<Node>(plan.scan.plan.qual);
        let with_constant = |position: i32| {
            let clause = raw_node::copy(all[position as usize]);
            let comparison = Comparison::of(clause).filter(|found| !found.is_repeated() && found.is_harmless())?;
            let (number, column) = (comparison.position(&table)? as i16 + 1, &mut *comparison.column);
            (column.varno, column.varnosyn, column.varattno, column.varattnosyn) = (1, 1, number, number);
            let (value, mut length, mut by_value) = (comparison.value, 0, false);
            let datum = evaluate(pg_sys::ExecInitExpr(value.cast(), &raw mut (*node).ss.ps), node)?;
            let (ty, modifier, collation) =
                (pg_sys::exprType(value), pg_sys::exprTypmod(value), pg_sys::exprCollation(value));
            pg_sys::get_typlenbyval(ty, &raw mut length, &raw mut by_value);
            let constant = pg_sys::makeConst(ty, modifier, collation, length.into(), datum, false, by_value);
            (*(*comparison.arguments).elements.add(1 - comparison.side)).ptr_value = constant.cast();
            Some(clause)
        };
        let clauses = raw_node::list(raw_node::integers(plan.custom_private).into_iter().filter_map(with_constant));
        Self { clauses, text: text::string(pg_sys::nodeToString(clauses.cast())) }
    }
}

/// A column's position, a hash function and a collation.
pub type Hashing = (usize, pg_sys::Oid, pg_sys::Oid);

/// An equality by which rows can be found.
pub struct Lookup {
    pub hashing: Hashing,
    pub is_repeated: bool,
    /// For the column, and for the value.
    functions: [pg_sys::FmgrInfo; 2],
    layout: DatumLayout,
    holder: Holder,
    value: *mut pg_sys::ExprState,
}

impl Lookup {
    pub unsafe fn find(node: *mut CustomScanState, table: &Relation) -> Option<Self> {
        let clauses = raw_node::items::<Node>((*(*node).ss.ps.plan).qual).into_iter();
        let operators = clauses.filter(|clause| raw_node::tag(*clause) == NodeTag::T_OpExpr);
        let equalities = operators.filter_map(|clause| Comparison::of(clause)).filter(|found| {
            pg_sys::op_hashjoinable(found.operator, (*found.column).vartype) && pg_sys::op_strict(found.operator)
        });
        let equality = equalities.min_by_key(|found| !found.is_repeated())?;
        let [mut left, mut right] = [pg_sys::InvalidOid; 2];
        pg_sys::get_op_hash_functions(equality.operator, &raw mut left, &raw mut right).then_some(())?;
        let (oids, position) =
            (if equality.side == 0 { [left, right] } else { [right, left] }, equality.position(table)?);
        let mut functions = [pg_sys::FmgrInfo::default(); 2];
        oids.into_iter().zip(&mut functions).for_each(|(oid, function)| pg_sys::fmgr_info(oid, function));
        Some(Self {
            hashing: (position, oids[0], equality.collation),
            is_repeated: equality.is_repeated(),
            functions,
            layout: table.layouts[table.live[position]],
            holder: Holder::default(),
            value: pg_sys::ExecInitExpr(equality.value.cast(), &raw mut (*node).ss.ps),
        })
    }

    unsafe fn hash(&mut self, side: usize, datum: Datum) -> i64 {
        (pg_sys::FunctionCall1Coll(&raw mut self.functions[side], self.hashing.2, datum).value() as u32).into()
    }

    /// `None` for NULL, which equals nothing.
    pub unsafe fn hash_of_row(&mut self, mut row: Image) -> Option<i64> {
        let value = row.nth(self.hashing.0).filter(|value| !value.is_null())?;
        let datum = self.holder.hold(self.layout, &value);
        Some(self.hash(0, datum))
    }

    pub unsafe fn wanted_hash(&mut self, node: *mut CustomScanState) -> Option<i64> {
        let before = pg_sys::MemoryContextSwitchTo((*(*node).ss.ps.ps_ExprContext).ecxt_per_tuple_memory);
        let hash = evaluate(self.value, node).map(|datum| self.hash(1, datum));
        pg_sys::MemoryContextSwitchTo(before);
        hash
    }
}
