use super::*;
use crate::batch::testing::{Decimal, decimals, seeded};
use num_traits::ToPrimitive;
use proptest::prelude::*;

fn bytes(words: &[u16]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

#[test]
fn known_values_have_the_servers_form() {
    let cases: [(i128, i32, &[u16]); 7] = [
        (0, 0, &[0x8000]),
        (0, 2, &[0x8100]),
        (15, 1, &[0x8080, 1, 5000]),
        (-1234567, 2, &[0xA101, 1, 2345, 6700]),
        (100_000_000, 0, &[0x8002, 1]),
        (1, 5, &[0x82FE, 1000]),
        (-1, 64, &[0x4040, 0xFFF0, 1]),
    ];
    for (units, scale, words) in cases {
        assert_eq!(from_scaled(units, scale), bytes(words));
        assert_eq!(Decimal::new(units, scale as u32).stored(), bytes(words));
    }
}

#[test]
fn special_values_are_told_apart() {
    for special in [Special::NaN, Special::Infinity, Special::NegativeInfinity] {
        assert_eq!(parse(&special.bytes()).err(), Some(special));
        assert_eq!(to_scaled(&special.bytes()), None);
    }
}

#[test]
fn a_small_value_in_the_long_form_is_not_a_word() {
    let long = bytes(&[1, 0, 1, 5000]);
    assert_eq!(parse(&long).ok().and_then(|finite| finite.small()), Some(15));
    assert_eq!(to_scaled(&long), None);
}

#[test]
fn the_type_has_limits() {
    let digits = |count: usize| [vec![0; count - 1], vec![1]].concat();
    assert_eq!(pack(false, &digits(1 << 15), 0), Some(bytes(&[0, 0x7FFF, 1])));
    assert_eq!(pack(false, &digits((1 << 15) + 1), 0), None);
    assert_eq!(from_big(&1.into(), 16_383), Some(Decimal::new(1, 16_383).stored()));
    assert_eq!(from_big(&1.into(), 16_384), None);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn writing_matches_the_reference(decimal in decimals()) {
        prop_assert_eq!(&Decimal::of(&decimal.value()).unwrap(), &decimal);
        prop_assert_eq!(from_big(&decimal.units, decimal.scale as i32), Some(decimal.stored()));
        if let Some(units) = decimal.units.to_i128() {
            prop_assert_eq!(from_scaled(units, decimal.scale as i32), decimal.stored());
        }
    }

    #[test]
    fn reading_matches_the_reference(decimal in decimals()) {
        let stored = decimal.stored();
        let finite = parse(&stored).unwrap();
        prop_assert_eq!(&Decimal::new(finite.big(), finite.scale as u32), &decimal);
        prop_assert!(finite.small().is_none_or(|small| decimal.units == small.into()));
        match to_scaled(&stored) {
            Some((units, scale)) => prop_assert_eq!(from_scaled(units.into(), scale.into()), stored),
            None => prop_assert!(decimal.scale > MAX_SCALE.into() || decimal.units.bits() > 53),
        }
    }

    #[test]
    fn both_readings_of_arbitrary_bytes_agree(bytes in prop::collection::vec(any::<u8>(), 0..12)) {
        if let Ok(finite) = parse(&bytes) && let Some(small) = finite.small() {
            prop_assert_eq!(finite.big(), small.into());
        }
    }
}
