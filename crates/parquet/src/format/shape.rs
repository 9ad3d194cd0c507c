//! The types that Parquet gives the fields which are spliced.
//!
//! The parquet crate reads a field by its id, whatever type the bytes declare. On a field of
//! another type it would lose step with the skim, and take the bytes that follow for row counts
//! and list lengths that nobody has checked.

use self::Shape::{Any, Binary, Bool, Byte, Double, Int, List, Struct};
use super::thrift::{BINARY, BYTE, Cursor, DOUBLE, FALSE, I16, I64, LIST, STRUCT, TRUE, Writer};
use crate::{Malformed, Parsed};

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
    /// Checks a list or a struct that the skim has walked, and so found to be of bounded depth,
    /// and appends it to `footer` in a form that the parquet crate reads as the skim did.
    pub fn append(self, bytes: &[u8], footer: &mut Writer) -> Parsed<()> {
        let kind = if matches!(self, List(_)) { LIST } else { STRUCT };
        let mut is_misread = false;
        self.walk(&mut Cursor::new(bytes), kind, &mut is_misread)?;
        if is_misread {
            return self.copy_known(&mut Cursor::new(bytes), kind, footer);
        }
        footer.raw(bytes);
        Ok(())
    }

    fn walk(self, cursor: &mut Cursor<'_>, kind: u8, is_misread: &mut bool) -> Parsed<()> {
        match (self, kind) {
            (Int | Any, I16..=I64) => cursor.int().map(drop),
            (Binary | Any, BINARY) => cursor.binary().map(drop),
            (Bool | Any, TRUE | FALSE) => Ok(()),
            (Byte | Any, BYTE) => cursor.byte().map(drop),
            (Double | Any, DOUBLE) => cursor.take(8).map(drop),
            (Any, STRUCT) => EMPTY.walk(cursor, STRUCT, is_misread),
            // The decoder skips the Booleans in a collection as if they took no bytes.
            (Any, _) => {
                *is_misread = true;
                cursor.skip_value(kind)
            }
            (List(element), LIST) => match cursor.list()? {
                (1.., TRUE | FALSE) => Err(wrong_type()),
                (len, kind) => (0..len).try_for_each(|_| element.walk(cursor, kind, is_misread)),
            },
            (Struct(fields), STRUCT) => cursor.fields(|cursor, id, kind| {
                field(fields, id).walk(cursor, kind, is_misread).map(|()| true)
            }),
            _ => Err(wrong_type()),
        }
    }

    /// Copies a value that [`Self::walk`] has accepted, without the fields that Parquet does not
    /// define. An unknown struct stays, empty, since it may be the one member of a union.
    fn copy_known(self, cursor: &mut Cursor<'_>, kind: u8, copy: &mut Writer) -> Parsed<()> {
        match self {
            List(element) => {
                let (len, kind) = cursor.list()?;
                copy.list(len, kind);
                (0..len).try_for_each(|_| element.copy_known(cursor, kind, copy))
            }
            Struct(fields) => {
                cursor.fields(|cursor, id, kind| {
                    let shape = match field(fields, id) {
                        Any if kind == STRUCT => EMPTY,
                        Any => return Ok(false),
                        known => known,
                    };
                    shape.copy_known(cursor, kind, copy.field(id, kind)).map(|()| true)
                })?;
                copy.stop();
                Ok(())
            }
            _ => {
                let mut start = cursor.clone();
                cursor.skip_value(kind)?;
                copy.raw(start.take(cursor.position() - start.position())?);
                Ok(())
            }
        }
    }
}

fn field(fields: &[Shape], id: i16) -> Shape {
    let known = usize::try_from(id).ok().and_then(|id| fields.get(id.checked_sub(1)?));
    known.copied().unwrap_or(Any)
}

#[cold]
pub(super) fn wrong_type() -> Malformed {
    Malformed::new("one of its fields has the wrong type")
}
