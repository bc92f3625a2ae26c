use super::*;
use crate::batch::testing::{batch_of, rows_of, seeded, tables};
use crate::batch::{Kind, Row, Value};
use crate::error::SqlState;
use proptest::prelude::*;
use proptest::sample::Index;

fn fields(count: usize) -> Vec<Field> {
    (0..count).map(|n| Field { attribute: n as i16 + 1, type_oid: 20 + n as u32 }).collect()
}

fn encoded(kinds: &[Kind], rows: &[(Row, i64)]) -> (Vec<u8>, Vec<Field>) {
    let fields = fields(kinds.len());
    (encode(&batch_of(kinds, rows), &fields), fields)
}

fn with_checksum(body: &[u8]) -> Vec<u8> {
    [body, &crc32fast::hash(body).to_ne_bytes()].concat()
}

fn is_refused(bytes: &[u8], wanted: &[Field]) -> bool {
    decode(bytes, wanted).is_err_and(|error| error.state == SqlState::DATA_CORRUPTED)
}

/// Whatever is accepted can be read in full, and stored again.
fn assert_sound(bytes: &[u8], wanted: &[Field]) {
    if let Ok(batch) = decode(bytes, wanted) {
        assert_eq!(rows_of(&decode(&encode(&batch, wanted), wanted).unwrap()), rows_of(&batch));
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_choice_of_columns_is_read_back((kinds, rows) in tables(70), picks in prop::collection::vec(0..4usize, 0..6)) {
        let (bytes, fields) = encoded(&kinds, &rows);
        prop_assert_eq!(&rows_of(&decode(&bytes, &fields).unwrap()), &rows);
        let picks = Vec::from_iter(picks.into_iter().filter(|pick| *pick < fields.len()));
        let wanted = Vec::from_iter(picks.iter().map(|pick| fields[*pick]));
        let expected = rows.iter().map(|(row, weight)| (picks.iter().map(|pick| row[*pick].clone()).collect(), *weight));
        prop_assert_eq!(rows_of(&decode(&bytes, &wanted).unwrap()), Vec::from_iter(expected));
    }

    #[test]
    fn a_wrong_length_is_refused((kinds, rows) in tables(10)) {
        let (bytes, fields) = encoded(&kinds, &rows);
        let body = &bytes[..bytes.len() - 4];
        prop_assert!((0..bytes.len()).all(|length| is_refused(&bytes[..length], &fields)));
        prop_assert!((0..body.len()).all(|length| is_refused(&with_checksum(&body[..length]), &fields)));
        prop_assert!(is_refused(&with_checksum(&[body, &[0]].concat()), &fields));
    }

    #[test]
    fn any_damaged_byte_is_refused((kinds, rows) in tables(10), flip in 1..=255u8) {
        let (mut bytes, fields) = encoded(&kinds, &rows);
        for position in 0..bytes.len() {
            bytes[position] ^= flip;
            prop_assert!(is_refused(&bytes, &fields));
            bytes[position] ^= flip;
        }
    }

    #[test]
    fn damage_under_a_valid_checksum_does_no_harm((kinds, rows) in tables(10), damage: [(Index, u8, bool); 32]) {
        let (bytes, fields) = encoded(&kinds, &rows);
        for (position, byte, small) in damage {
            let mut body = bytes[..bytes.len() - 4].to_vec();
            *position.get_mut(&mut body) = if small { byte % 5 } else { byte };
            assert_sound(&with_checksum(&body), &fields);
        }
    }

    #[test]
    fn arbitrary_bytes_do_no_harm(rows in 0..4u16, form in 0..5u8, rest: Vec<u8>) {
        prop_assert!(is_refused(&rest, &[]));
        let fields = fields(1);
        let (attribute, type_oid) = (fields[0].attribute.to_ne_bytes(), fields[0].type_oid.to_ne_bytes());
        let weights = vec![1; rows.into()];
        let start = [&[VERSION][..], &rows.to_ne_bytes(), &1u16.to_ne_bytes(), &weights, &attribute, &type_oid, &[form]];
        for length in 0..=rest.len() {
            assert_sound(&with_checksum(&[&start.concat(), &rest[..length]].concat()), &fields);
        }
    }
}

#[test]
fn a_long_value_that_an_update_keeps_is_stored_once() {
    let noise = |seed: u8| {
        Value::from(Vec::from_iter(
            (0..200_000u32)
                .map(|n| crc32fast::hash(&[&n.to_le_bytes()[..], &[seed]].concat()).to_le_bytes()[n as usize % 4]),
        ))
    };
    let values = [noise(1), noise(1), Value::Null, noise(2), vec![7; 200_000].into()];
    let rows = Vec::from_iter(values.map(|value| (vec![value], 1)));
    let (bytes, fields) = encoded(&[Kind::Bytes], &rows);
    assert!(bytes.len() < 420_000, "{} bytes", bytes.len());
    assert_eq!(rows_of(&decode(&bytes, &fields).unwrap()), rows);
    for position in 0..100 {
        let mut body = bytes[..bytes.len() - 4].to_vec();
        body[position] ^= 1;
        assert_sound(&with_checksum(&body), &fields);
    }
}

#[test]
fn a_batch_of_the_first_version_is_read() {
    let rows = [(vec![Value::Word(1), b"one".to_vec().into()], -1)];
    let (mut bytes, fields) = encoded(&[Kind::Wide, Kind::Bytes], &rows);
    bytes[0] = 1;
    assert_eq!(rows_of(&decode(&with_checksum(&bytes[..bytes.len() - 4]), &fields).unwrap()), rows);
}

#[test]
fn another_version_column_or_type_is_refused() {
    let (mut bytes, fields) = encoded(&[Kind::Wide], &[(vec![Value::Word(1)], 1)]);
    assert!(!is_refused(&bytes, &fields));
    assert!(is_refused(&bytes, &[Field { attribute: 2, ..fields[0] }]));
    assert!(is_refused(&bytes, &[Field { type_oid: 701, ..fields[0] }]));
    bytes[0] += 1;
    assert!(is_refused(&with_checksum(&bytes[..bytes.len() - 4]), &fields));
}

#[test]
#[should_panic(expected = "16 bits")]
fn too_many_rows_are_not_stored() {
    encode(&Batch { columns: Vec::new(), weights: vec![1; 1 << 16].into() }, &[]);
}

#[test]
#[should_panic(expected = "8 bits")]
fn a_large_weight_is_not_stored() {
    encode(&Batch { columns: Vec::new(), weights: vec![257].into() }, &[]);
}
