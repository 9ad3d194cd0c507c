//! The types that Parquet gives the fields which are spliced.
//!
//! The parquet crate reads a field by its id, whatever type the bytes declare. On a field of
//! another type it would lose step with the skim, and take the bytes that follow for row counts
//! and list lengths that nobody has checked.

use self::Shape::{Any, Binary, Bool, Byte, Double, Int, List, Struct};
use super::thrift::{BINARY, BYTE, Cursor, DOUBLE, FALSE, I16, I64, LIST, SET, STRUCT, TRUE};
use super::{Malformed, Parsed};

#[derive(Clone, Copy)]
pub enum Shape {
    /// A field that the decoder does not know, and skips by its declared type.
    Any,
    Bool,
    Byte,
    /// Of any width, since all are encoded alike.
    Int,
    Double,
    Binary,
    List(&'static Shape),
    /// The fields from id 1 on.
    Struct(&'static [Shape]),
}

const EMPTY: Shape = Struct(&[]);
const INTS: Shape = List(&Int);

const TIME: Shape = Struct(&[Bool, Struct(&[EMPTY; 3])]);
const LOGICAL_TYPE: Shape = {
    const MEMBERS: [Shape; 18] = {
        let mut by_id = [EMPTY; 18];
        by_id[5 - 1] = Struct(&[Int, Int]); // DECIMAL
        by_id[7 - 1] = TIME;
        by_id[8 - 1] = TIME; // TIMESTAMP
        by_id[10 - 1] = Struct(&[Byte, Bool]); // INTEGER
        by_id[16 - 1] = Struct(&[Byte]); // VARIANT
        by_id[17 - 1] = Struct(&[Binary]); // GEOMETRY
        by_id[18 - 1] = Struct(&[Binary, Int]); // GEOGRAPHY
        by_id
    };
    Struct(&MEMBERS)
};
pub const SCHEMA: Shape =
    List(&Struct(&[Int, Int, Int, Binary, Int, Int, Int, Int, Int, LOGICAL_TYPE]));
pub const COLUMN_ORDERS: Shape = List(&Struct(&[EMPTY]));

const COLUMN_METADATA: Shape = Struct(&[
    Int,                                                             // type
    INTS,                                                            // encodings
    List(&Binary),                                                   // path_in_schema
    Int,                                                             // codec
    Int,                                                             // num_values
    Int,                                                             // total_uncompressed_size
    Int,                                                             // total_compressed_size
    List(&EMPTY),                                                    // key_value_metadata
    Int,                                                             // data_page_offset
    Int,                                                             // index_page_offset
    Int,                                                             // dictionary_page_offset
    Struct(&[Binary, Binary, Int, Int, Binary, Binary, Bool, Bool]), // statistics
    List(&Struct(&[Int; 3])),                                        // encoding_stats
    Int,                                                             // bloom_filter_offset
    Int,                                                             // bloom_filter_length
    Struct(&[Int, INTS, INTS]),                                      // size_statistics
    Struct(&[Struct(&[Double; 8]), INTS]),                           // geospatial_statistics
]);
const CRYPTO_METADATA: Shape = Struct(&[EMPTY, Struct(&[List(&Binary), Binary])]);
pub const COLUMN_CHUNK: Shape =
    Struct(&[Binary, Int, COLUMN_METADATA, Int, Int, Int, Int, CRYPTO_METADATA, Binary]);

impl Shape {
    /// Checks a list or a struct that the skim has walked, and so found to be of bounded depth.
    pub fn check(self, bytes: &[u8]) -> Parsed<()> {
        self.walk(&mut Cursor::new(bytes), if matches!(self, List(_)) { LIST } else { STRUCT })
    }

    fn walk(self, cursor: &mut Cursor<'_>, kind: u8) -> Parsed<()> {
        match (self, kind) {
            (Int | Any, I16..=I64) => cursor.int().map(drop),
            (Binary | Any, BINARY) => cursor.binary().map(drop),
            (Bool | Any, TRUE | FALSE) => Ok(()),
            (Byte | Any, BYTE) => cursor.byte().map(drop),
            (Double | Any, DOUBLE) => cursor.take(8).map(drop),
            (Any, LIST | SET) => List(&Any).walk(cursor, LIST),
            (Any, STRUCT) => EMPTY.walk(cursor, STRUCT),
            (List(element), LIST) => match cursor.list()? {
                // The decoder skips these as if they took no bytes.
                (1.., TRUE | FALSE) => Err(wrong_type()),
                (len, kind) => (0..len).try_for_each(|_| element.walk(cursor, kind)),
            },
            (Struct(fields), STRUCT) => cursor.fields(|cursor, id, kind| {
                let field = usize::try_from(id).ok().and_then(|id| fields.get(id.checked_sub(1)?));
                field.unwrap_or(&Any).walk(cursor, kind).map(|()| true)
            }),
            _ => Err(wrong_type()),
        }
    }
}

#[cold]
fn wrong_type() -> Malformed {
    Malformed::new("one of its fields has the wrong type")
}
