use super::testing::{batch_of, decimal, rows_of, seeded, tables};
use super::*;
use proptest::prelude::*;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_batch_holds_the_rows_pushed((kinds, rows) in tables(80)) {
        prop_assert_eq!(rows_of(&batch_of(&kinds, &rows)), rows);
    }

    #[test]
    fn truncation_forgets_only_the_later_rows((kinds, rows) in tables(30), cuts: [prop::sample::Index; 2]) {
        let [a, b] = cuts.map(|cut| cut.index(rows.len() + 1));
        let (kept, pushed) = (a.min(b), a.max(b));
        let mut builder = BatchBuilder::new(kinds);
        rows[..pushed].iter().for_each(|(row, weight)| builder.push(row, *weight));
        builder.truncate(kept);
        prop_assert_eq!(builder.len(), kept);
        rows[pushed..].iter().for_each(|(row, weight)| builder.push(row, *weight));
        prop_assert_eq!(rows_of(&builder.finish()), [&rows[..kept], &rows[pushed..]].concat());
    }

    #[test]
    fn a_filter_keeps_the_rows_that_are_true((kinds, rows) in tables(32), mask: [Option<bool>; 32]) {
        let kept = batch_of(&kinds, &rows).filter(&mask[..rows.len()].iter().collect());
        let expected = rows.into_iter().zip(mask).filter(|(_, keep)| *keep == Some(true)).map(|(row, _)| row);
        prop_assert_eq!(rows_of(&kept), Vec::from_iter(expected));
    }

    #[test]
    fn an_image_gives_its_row_back((_, rows) in tables(4)) {
        for (row, _) in rows {
            let image = Image::of(&row);
            prop_assert_eq!(Vec::from_iter(Image(&image).map(Value::into_owned)), row);
        }
    }
}

#[test]
fn images_keep_their_form() {
    let image = Image::of(&[Value::Null, Value::Word(-2), b"ab"[..].into()]);
    assert_eq!(image, [0, 1, 254, 255, 255, 255, 255, 255, 255, 255, 2, 2, 0, 0, 0, b'a', b'b']);
}

#[test]
fn numerics_of_one_scale_are_words() {
    let column = |scales: [u32; 2]| {
        let rows = [Value::Null, decimal(150, scales[0]), decimal(-7, scales[1])].map(|value| (vec![value], 1));
        batch_of(&[Kind::Numeric], &rows).columns.remove(0)
    };
    assert_eq!(column([2, 2]), Vector::Decimal(vec![None, Some(150), Some(-7)].into(), 2));
    assert!(matches!(column([2, 1]), Vector::Binary(_)));
}

#[test]
fn a_batch_fills_by_rows_or_by_bytes() {
    let capacity = |kind, value: Value| {
        let mut builder = BatchBuilder::new([kind]);
        while !builder.is_full() {
            builder.push(std::slice::from_ref(&value), 1);
        }
        let rows = builder.len();
        builder.truncate(rows / 2);
        assert!(!builder.is_full());
        rows
    };
    assert_eq!(capacity(Kind::Wide, Value::Word(1)), PAGE_ROWS);
    assert_eq!(capacity(Kind::Bytes, vec![0; PAGE_BYTES / 8].into()), 8);
}
