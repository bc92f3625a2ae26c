//! Queries that have the server compute a window's values for whole partitions.

use super::partition::TIE_HASH;
use crate::dvm::delta::Delta;
use crate::dvm::logical::window::Window;
use crate::dvm::sql::{Binary, Builtin, Name, Scalar, Select, Source, Unary};
use crate::dvm::state::{Extra, Layout};
use crate::dvm::types::{Column, Columns};
use std::rc::Rc;

const ADDRESS: Name = Name::Helper("address");
/// Copy numbers stay below this, which leaves room for more copies in the lower half of a tie.
pub const FIRST_COPIES: i64 = 1 << 31;

/// The right value of each call.
fn new_values(window: &Window) -> impl Iterator<Item = Name> {
    (0..window.calls.len()).map(|call| Name::Numbered("n", call))
}

/// Adds the `new_values` to rows that have a tie.
fn with_values(window: &Rc<Window>, rows: Select) -> Select {
    let (partition, tie) = (window.partition.iter().filter(|column| column.ty.sortable), Name::from(Extra::Tie));
    let sorted = rows.order_by(partition.map(Name::from)).order_by(&window.order).order_by([tie]);
    let uncapped = |call| Name::Numbered("u", call);
    let value = |call| (uncapped(call), Scalar::WindowCall { window: window.clone(), call, tie: Some(tie) });
    let computed = sorted.wrapped().compute_each((0..window.calls.len()).map(value));
    let is_within_cap = window.cap.as_ref().and_then(|(rank, bound)| {
        let rank = window.calls.iter().position(|call| call.column == *rank)?;
        Some(uncapped(rank).value().binary(Binary::AtMost, *bound))
    });
    let capped = |call| match &is_within_cap {
        Some(is_within) => Scalar::builtin(Builtin::If, [is_within.clone(), uncapped(call).value()]),
        None => uncapped(call).value(),
    };
    computed.wrapped().compute_each(new_values(window).zip((0..).map(capped)))
}

/// The state's columns, hash and tie for the rows of whole partitions. They come in the order in which their
/// values were computed, which a further sort could change among equal ties.
/// A tie is the hash of `identity`, to which the caller adds a number that ascends with the rows. With no
/// identity it is complete, and follows the order in which the rows are made.
pub fn all_rows(window: &Rc<Window>, partitions: Source, columns: &Columns, identity: &[Column]) -> Select {
    let tie = match identity {
        [] => Scalar::row_number().binary(Binary::Remainder, FIRST_COPIES),
        _ => Scalar::builtin(Builtin::KeyHash, identity).binary(Binary::BitAnd, TIE_HASH),
    };
    Select::of(with_values(window, Select::of(partitions).select(columns).compute(Extra::Tie, tie)))
        .select(columns)
        .select(new_values(window))
        .compute(Extra::Hash, Scalar::builtin(Builtin::KeyHash, &window.partition))
        .select([Extra::Tie])
}

/// Each stored row whose values are wrong, with its address before it and the right values after, in
/// the partitions that have one of the hashes.
pub fn repairs(window: &Rc<Window>, layout: &Rc<Layout>, hashes: &Delta) -> Select {
    let names =
        || layout.columns.iter().map(Name::from).chain(layout.extras.iter().map(|(extra, _)| Name::from(*extra)));
    let names = || [ADDRESS].into_iter().chain(names());
    let part = |filter: Option<Scalar>| {
        let stored = Select::of(layout).filter(filter).compute(ADDRESS, Scalar::Address).select(names().skip(1));
        let is_wanted = Scalar::from(Extra::Hash).binary(Binary::Equal, &hashes.columns[0]);
        Select::of(stored).join(hashes).filter([is_wanted]).select(names())
    };
    // Long rows have an index of their own.
    let parts = match window.may_be_long() {
        true => vec![part(Some(Scalar::from(Extra::Long).unary(Unary::Not))), part(Some(Extra::Long.into()))],
        false => vec![part(None)],
    };
    let stored = Scalar::builtin(Builtin::Image, window.calls.iter().map(|call| &call.column));
    Select::of(with_values(window, Select::of(Source::UnionAll(parts)).select(names())))
        .filter([stored.binary(Binary::NotEqual, Scalar::builtin(Builtin::Image, new_values(window)))])
        .select(names())
        .select(new_values(window))
}
