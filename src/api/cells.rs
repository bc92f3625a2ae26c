//! Values for the rows that our functions return.

use crate::batch::Value;
use crate::names::list;
use crate::pg::{spi, text};
use std::time::Duration;

pub fn words(text: &str) -> Value<'static> {
    text::value(text).into_owned()
}

pub fn interval(duration: Duration) -> Value<'static> {
    [(duration.as_micros() as i64).to_ne_bytes(), [0; 8]].concat().into()
}

/// `element` is a built-in type.
pub fn array(element: &str, items: impl Iterator<Item = String>) -> Value<'static> {
    spi::select(&format!("SELECT ARRAY[{}]::{element}[]", list(items.map(|item| text::literal(&item)))))
        .remove(0)
        .remove(0)
}
