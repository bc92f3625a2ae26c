//! The server's own comparisons and arithmetic, over values.

use super::datum::{DatumLayout, Holder};
use super::type_cache;
use crate::batch::Value;
use crate::dvm::evaluate::RangeTest;
use crate::dvm::evaluate::{Comparator, InRange};
use crate::dvm::types::{Family, Type};
use pgrx::pg_sys;
use std::cell::RefCell;
use std::rc::Rc;

/// The order of the type's default B-tree operator class.
pub fn comparator(ty: &Type) -> Comparator {
    if matches!(ty.family, Family::Integer | Family::Ordinal) {
        return Rc::new(|a, b| a.word().cmp(&b.word()));
    }
    if ty.family == Family::Float8 {
        let float = |value: &Value| f64::from_bits(value.word().unwrap_or_default() as u64);
        // NaN is the greatest.
        return Rc::new(move |a, b| {
            float(a).partial_cmp(&float(b)).unwrap_or_else(|| float(a).is_nan().cmp(&float(b).is_nan()))
        });
    }
    assert!(ty.sortable, "type {} has no order", ty.sql);
    // SAFETY: the entry is valid, and lasts as long as the backend.
    let function = unsafe { &raw mut (*type_cache::live_cache_entry(ty.oid.into())).cmp_proc_finfo };
    let (layout, collation, holders) = (DatumLayout::of(ty), ty.collation.into(), RefCell::<[Holder; 2]>::default());
    Rc::new(move |a, b| {
        if a == b {
            return std::cmp::Ordering::Equal;
        }
        let [left, right] = &mut *holders.borrow_mut();
        // SAFETY: both datums have the function's type.
        let order =
            unsafe { pg_sys::FunctionCall2Coll(function, collation, left.hold(layout, a), right.hold(layout, b)) };
        (order.value() as i32).cmp(&0)
    })
}

/// Divides numerics, in their stored form.
pub fn divide(dividend: &[u8], divisor: &[u8]) -> Vec<u8> {
    // SAFETY: the function takes two numerics and allocates a third.
    unsafe {
        calculate(
            pg_sys::numeric_div,
            [(DatumLayout::Varlena, dividend.into()), (DatumLayout::Varlena, divisor.into())],
        )
    }
}

pub fn divide_interval(dividend: &[u8], divisor: i64) -> Vec<u8> {
    let operands = [(DatumLayout::Fixed(16), dividend.into()), (DatumLayout::Word(8), (divisor as f64).into())];
    // SAFETY: the function takes an interval and a float, and allocates an interval.
    unsafe { calculate(pg_sys::interval_div, operands) }
}

/// As `percentile_cont` does it.
pub fn interpolate_intervals(from: &[u8], to: &[u8], share: f64) -> Vec<u8> {
    let interval = |bytes: &[u8]| (DatumLayout::Fixed(16), Value::from(bytes.to_vec()));
    // SAFETY: each function takes these operands, and allocates an interval.
    unsafe {
        let distance = calculate(pg_sys::interval_mi, [interval(to), interval(from)]);
        let covered = calculate(pg_sys::interval_mul, [interval(&distance), (DatumLayout::Word(8), share.into())]);
        calculate(pg_sys::interval_pl, [interval(&covered), interval(from)])
    }
}

/// # Safety
/// `function` takes operands of these layouts, and allocates a result like the first.
unsafe fn calculate(
    function: unsafe fn(pg_sys::FunctionCallInfo) -> pg_sys::Datum,
    [first, second]: [(DatumLayout, Value); 2],
) -> Vec<u8> {
    let [mut left, mut right] = <[Holder; 2]>::default();
    let operands = [left.hold(first.0, &first.1), right.hold(second.0, &second.1)];
    // SAFETY: see above. The result is copied before it is freed.
    unsafe {
        let result = pgrx::direct_function_call_as_datum(function, &operands.map(Some)).expect("it is strict");
        let bytes = first.0.read(result, false).bytes().unwrap_or_default().to_vec();
        pg_sys::pfree(result.cast_mut_ptr());
        bytes
    }
}

pub fn in_range(test: &RangeTest, key: &Type) -> InRange {
    let (layouts, offset) = ([DatumLayout::of(key), DatumLayout::of(&test.ty)], test.offset.clone());
    let mut function = pg_sys::FmgrInfo::default();
    // SAFETY: it fills in the struct.
    unsafe { pg_sys::fmgr_info(test.function.into(), &raw mut function) };
    let (state, collation) = (RefCell::new((function, <[Holder; 3]>::default())), key.collation.into());
    Rc::new(move |value: &Value, base: &Value, subtract: bool, less: bool| {
        let (function, [first, second, third]) = &mut *state.borrow_mut();
        let (value, base) = (first.hold(layouts[0], value), second.hold(layouts[0], base));
        let offset = third.hold(layouts[1], &offset);
        // SAFETY: the parser chose the function for these types.
        let within = unsafe {
            pg_sys::FunctionCall5Coll(function, collation, value, base, offset, subtract.into(), less.into())
        };
        within.value() as u8 != 0
    })
}
