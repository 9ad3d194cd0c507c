use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt64Array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion_fastscan_parquet::decode::{CachedPage, PageCache};
use datafusion_fastscan_parquet::decode::{
    Predicate, Reading, RepeatedDecoder, Selection, Verdicts,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::generate::{data_type, flags, pick, properties, selection, values};
use crate::support::{File, read_all};

/// Passes the values whose text has a hash that is a multiple of this number.
#[derive(Debug, Clone, Copy)]
struct OneIn {
    number: u32,
    passes_null: bool,
}

impl Predicate for OneIn {
    type Error = Infallible;

    fn test(&self, values: ArrayRef) -> Result<BooleanBuffer, Infallible> {
        let (text, nulls) = (
            ArrayFormatter::try_new(&values, &FormatOptions::new()).unwrap(),
            values.logical_nulls(),
        );
        Ok(BooleanBuffer::collect_bool(values.len(), |at| match &nulls {
            Some(nulls) if nulls.is_null(at) => self.passes_null,
            _ => crc32fast::hash(text.value(at).to_string().as_bytes()).is_multiple_of(self.number),
        }))
    }
}

fn predicate(random: &mut StdRng) -> OneIn {
    OneIn { number: pick(random, &[1, 2, 2, 50]), passes_null: random.random() }
}

/// The rows of `column` that are selected and pass.
fn expected(column: &ArrayRef, selection: &Selection, predicate: Option<OneIn>) -> ArrayRef {
    let passes = predicate.map(|it| it.test(Arc::clone(column)).unwrap());
    let rows = selection
        .ranges()
        .into_iter()
        .flatten()
        .filter(|row| passes.as_ref().is_none_or(|it| it.value(*row)));
    take(column, &UInt64Array::from_iter_values(rows.map(|row| row as u64)), None).unwrap()
}

#[test]
fn flat_columns_read_as_the_parquet_crate_reads_them() {
    let (mut by_code, mut by_value) = (0, 0);
    for seed in 0..400 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (data_type, count, is_optional) =
            (data_type(random), pick(random, &[1, 70, 1500, 1500, 11_000]), random.random());
        let file = File::write(
            values(random, &data_type, count, is_optional),
            is_optional,
            properties(random, &data_type),
        );
        let decoder = file.decoder(random.random(), pick(random, &[50, 3000, u64::MAX]));
        let (mut decoder, reference) =
            (decoder.retaining(pick(random, &[0, 1 << 20])), file.reference());
        let (predicate, verdicts, cut) = (
            random.random_bool(0.7).then(|| predicate(random)),
            &mut Verdicts::default(),
            random.random_range(0..count),
        );
        for window in [0..cut, cut..count] {
            let mut selection = selection(random, window.clone());
            let expected = expected(&reference, &selection, predicate);
            decoder.release_before(window.start);
            file.supply(&mut decoder, &selection).unwrap();
            if let Some(predicate) = &predicate {
                decoder.filter(&mut selection, predicate, verdicts).unwrap();
            }
            let found = read_all(&selection, pick(random, &[50, 8192]), &reference, |rows| {
                decoder.read(rows)
            });
            assert!(found.unwrap() == expected, "seed {seed}, {data_type}");
        }
        (by_code, by_value) = (by_code + verdicts.rows_by_code, by_value + verdicts.rows_by_value);
    }
    assert!(by_code > 10_000 && by_value > 10_000);
}

#[derive(Debug, Default)]
struct Pages(Mutex<HashMap<u64, CachedPage>>);

impl PageCache for Pages {
    fn get(&self, offset: u64) -> Option<CachedPage> {
        self.0.lock().unwrap().get(&offset).cloned()
    }

    fn put(&self, offset: u64, page: CachedPage) {
        self.0.lock().unwrap().insert(offset, page);
    }
}

#[test]
fn pages_that_a_cache_kept_read_as_those_from_the_file() {
    let mut recalled = 0;
    for seed in 0..100 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (data_type, cache) = (data_type(random), Arc::new(Pages::default()));
        let file = File::write(
            values(random, &data_type, 1500, true),
            true,
            properties(random, &data_type),
        );
        for _ in 0..4 {
            let (mut decoder, selection) =
                (file.decoder(random.random(), 500), selection(random, 0..1500));
            decoder.use_cache(Arc::clone(&cache) as _);
            file.supply(&mut decoder, &selection).unwrap();
            let expected = expected(&file.reference(), &selection, None);
            assert!(
                read_all(&selection, 500, &expected, |rows| decoder.read(rows)).unwrap()
                    == expected,
                "seed {seed}"
            );
            recalled += decoder.page_counts().recalled;
        }
    }
    assert!(recalled > 500);
}

/// A list of structs with the fields `key` and `value`.
pub fn lists(random: &mut StdRng, value_type: &DataType) -> ArrayRef {
    let (rows, longest) = pick(random, &[(1, 3), (900, 3), (900, 3), (40, 200)]);
    let valid = flags(random, rows, 0.9);
    let offsets = OffsetBuffer::<i32>::from_lengths(
        valid.iter().map(|is_valid| random.random_range(0..=longest) * usize::from(*is_valid)),
    );
    let (count, is_optional) = (offsets[rows] as usize, [(); 3].map(|()| random.random()));
    let fields = vec![
        Field::new("key", DataType::Utf8, is_optional[0]),
        Field::new("value", value_type.clone(), is_optional[1]),
    ];
    let columns = fields
        .iter()
        .map(|field| values(random, field.data_type(), count, field.is_nullable()))
        .collect();
    let items = StructArray::new(
        fields.into(),
        columns,
        is_optional[2].then(|| flags(random, count, 0.9).into()),
    );
    let item = Field::new_list_field(items.data_type().clone(), is_optional[2]);
    Arc::new(ListArray::new(item.into(), offsets, Arc::new(items), Some(valid.into())))
}

/// A reading, the leaves that it needs, and what it must give.
fn reading(random: &mut StdRng, column: &ArrayRef) -> (Reading, std::ops::Range<usize>, ArrayRef) {
    let (lists, key_test) =
        (column.as_list::<i32>(), OneIn { passes_null: false, ..predicate(random) });
    let items = lists.values().as_struct();
    let spans = || {
        (0..lists.len()).map(|row| {
            lists
                .is_valid(row)
                .then(|| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize)
        })
    };
    let passes = key_test.test(Arc::clone(items.column(0))).unwrap();
    let is_key = |at: &usize| items.is_valid(*at) && passes.value(*at);
    let values = |places: Vec<Option<usize>>| {
        let places =
            places.into_iter().map(|at| at.filter(|at| items.is_valid(*at)).map(|at| at as u64));
        take(items.column(1), &UInt64Array::from_iter(places), None).unwrap()
    };
    match pick(random, &[0, 0, 1, 1, 2, 2, 3, 4]) {
        0 => (Reading::Whole(column.data_type().clone()), 0..2, Arc::clone(column)),
        1 => {
            let position: i64 = pick(random, &[1, 1, 2, 70, -1, -3]);
            let nth = position.unsigned_abs() as usize - 1;
            let places =
                spans().map(|span| if position > 0 { span?.nth(nth) } else { span?.nth_back(nth) });
            (Reading::Item(position), 1..2, values(places.collect()))
        }
        2 => (
            Reading::ValueOf(Arc::new(key_test)),
            0..2,
            values(spans().map(|span| span?.find(is_key)).collect()),
        ),
        3 => (
            Reading::Length,
            1..2,
            Arc::new(UInt64Array::from_iter(spans().map(|span| Some(span?.len() as u64)))),
        ),
        _ => {
            let has_key =
                BooleanArray::from_iter(spans().map(|span| Some(span?.any(|at| is_key(&at)))));
            (Reading::AnyItem(Arc::new(key_test)), 0..1, Arc::new(has_key))
        }
    }
}

#[test]
fn lists_and_their_parts_read_as_the_parquet_crate_reads_them() {
    for seed in 0..400 {
        let random = &mut StdRng::seed_from_u64(seed);
        let types = [DataType::Utf8, data_type(random)];
        let file = File::write(lists(random, &types[1]), true, properties(random, &DataType::Null));
        let (reading, leaves, reference) = reading(random, &file.reference());
        let leaves = leaves.map(|leaf| {
            (
                file.chunk(leaf),
                types[leaf].clone(),
                random.random_bool(0.6).then(|| file.index(leaf, Some(1))),
            )
        });
        let mut decoder = RepeatedDecoder::new(leaves.collect(), file.rows(), reading.clone());
        let (predicate, verdicts, cut) = (
            random.random_bool(0.6).then(|| predicate(random)),
            &mut Verdicts::default(),
            random.random_range(0..file.rows()),
        );
        for window in [0..cut, cut..file.rows()] {
            let (mut selection, mut ranges) = (selection(random, window), Vec::new());
            let expected = expected(&reference, &selection, predicate);
            decoder.missing(&selection, &mut ranges);
            while !ranges.is_empty() {
                decoder.supply(&selection, &file.fetch(std::mem::take(&mut ranges))).unwrap();
                decoder.missing(&selection, &mut ranges);
            }
            if let Some(predicate) = &predicate
                && selection.count() > 0
            {
                decoder.filter(&mut selection, predicate, verdicts).unwrap();
            }
            let found = read_all(&selection, pick(random, &[50, 8192]), &reference, |rows| {
                decoder.read(rows)
            });
            assert!(found.unwrap() == expected, "seed {seed}, {reading:?}");
        }
    }
}
