//! Any bytes under a valid checksum are refused, or give rows that can be read and stored again.

#![no_main]

use pg_trickle::batch::codec::{Field, decode, encode};
use pg_trickle::batch::{Batch, Value};
use pg_trickle::error::SqlState;

fn rows(batch: &Batch) -> Vec<(Vec<Value<'_>>, i64)> {
    (0..batch.len()).map(|row| (batch.row(row).collect(), batch.weights.value(row))).collect()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((columns, body)) = data.split_first() else { return };
    let wanted = Vec::from_iter((0..i16::from(columns % 4)).map(|attribute| Field { attribute, type_oid: 0 }));
    match decode(&[body, &crc32fast::hash(body).to_ne_bytes()].concat(), &wanted) {
        Ok(batch) => assert_eq!(rows(&decode(&encode(&batch, &wanted), &wanted).unwrap()), rows(&batch)),
        Err(error) => assert_eq!(error.state, SqlState::DATA_CORRUPTED),
    }
});
