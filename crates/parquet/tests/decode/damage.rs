use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, StringArray};
use arrow::datatypes::DataType;
use datafusion_fastscan_parquet::Parsed;
use datafusion_fastscan_parquet::decode::{Reading, RepeatedDecoder, Selection};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::generate::{data_type, properties, values};
use crate::properties::lists;
use crate::support::{File, read_all};

fn read(file: &File, has_index: bool, like: &ArrayRef) -> Parsed<ArrayRef> {
    let (mut decoder, all) =
        (file.decoder(has_index, 1000), Selection::new(0..file.rows(), Some(0..file.rows())));
    file.supply(&mut decoder, &all)?;
    read_all(&all, 100, like, |rows| decoder.read(rows))
}

/// The error for `column` once the first `from` in its file has become `to`.
fn failure(column: ArrayRef, from: &[u8], to: &[u8]) -> String {
    let mut file = File::write(Arc::clone(&column), false, WriterProperties::builder());
    let (mut bytes, at) = (file.bytes.to_vec(), memchr::memmem::find(&file.bytes, from).unwrap());
    bytes[at..at + to.len()].copy_from_slice(to);
    file.bytes = bytes.into();
    read(&file, false, &column).unwrap_err().to_string()
}

#[test]
fn each_kind_of_damage_is_named() {
    // The codes are two bits wide, in runs of 40.
    let numbers = || Arc::new(Int32Array::from_iter_values((0..120).map(|n| n / 40)));
    assert!(
        failure(numbers(), &[80, 1, 80, 2], &[80, 3]).contains("code 3, but its dictionary has 3")
    );
    assert!(failure(numbers(), &[80, 1, 80, 2], &[20, 1]).contains("fewer values"));
    let text = || Arc::new(StringArray::from(vec!["café"]));
    assert!(failure(text(), "fé".as_bytes(), b"f\xff").contains("not valid UTF-8"));
    assert!(
        failure(text(), b"\x05\0\0\0caf", b"\xff\xff\xff\x7f").contains("middle of its strings")
    );
}

#[test]
fn changed_bytes_give_an_error_or_a_valid_array() {
    let mut errors = 0;
    for seed in 0..1500 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (data_type, is_list) = (data_type(random), seed % 3 == 0);
        let column =
            if is_list { lists(random, &data_type) } else { values(random, &data_type, 300, true) };
        let properties = properties(random, &DataType::Null);
        let properties = if seed % 5 == 0 {
            properties
        } else {
            properties.set_compression(Compression::UNCOMPRESSED)
        };
        let mut file = File::write(Arc::clone(&column), true, properties);
        let (mut bytes, (start, length)) = (file.bytes.to_vec(), file.chunk(0).byte_range());
        (0..3).for_each(|_| {
            bytes[random.random_range(start..start + length) as usize] = random.random()
        });
        file.bytes = bytes.into();
        let outcome = if is_list {
            read_lists(&file, data_type, &column)
        } else {
            read(&file, random.random(), &column)
        };
        errors += usize::from(outcome.is_err());
    }
    assert!(errors > 500);
}

fn read_lists(file: &File, value_type: DataType, like: &ArrayRef) -> Parsed<ArrayRef> {
    let leaves = vec![
        (file.chunk(0), DataType::Utf8, None),
        (file.chunk(1), value_type, Some(file.index(1, None))),
    ];
    let mut decoder =
        RepeatedDecoder::new(leaves, file.rows(), Reading::Whole(like.data_type().clone()));
    let (selection, mut ranges) =
        (Selection::new(0..file.rows(), Some(file.rows() / 3..file.rows())), Vec::new());
    decoder.missing(&selection, &mut ranges);
    decoder.supply(&selection, &file.fetch(ranges))?;
    read_all(&selection, 100, like, |rows| decoder.read(rows))
}
