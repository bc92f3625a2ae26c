//! The functions of the type that holds anonymous records in state tables.

use crate::error::{Error, SqlState};
use crate::pg::call::{Call, Output};
use std::cmp::Ordering;

/// Made-up bytes would be taken for values of any type.
pub fn input(_: &Call) -> Output {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, "cannot accept a packed record as text").raise()
}

pub fn pack(call: &Call) -> Output {
    Output::Bytes(call.with_cached(|| call.any_arguments(), |arguments| arguments.pack(call, 0).encode()))
}

/// The result has the type of the argument at `template`.
pub fn unpack(call: &Call, field: usize, template: usize) -> Output {
    let ty = call.with_cached(|| call.any_arguments().ty(template), |ty| ty.clone());
    call.packed(0).map_or(Output::Null, |packed| Output::Value(packed.unpack(field, &ty), ty))
}

pub fn compare(call: &Call) -> Ordering {
    let [left, right] = [0, 1].map(|position| call.packed(position).expect("it is strict"));
    left.compare(&right)
}

pub fn hash(call: &Call) -> i64 {
    call.packed(0).expect("it is strict").hash()
}
