//! Presents struct leaves to the parquet crate as top-level columns.
//!
//! Under a struct, its decoder unpacks a level for every row and builds a null mask for every
//! ancestor. A leaf on its own is NULL wherever its level is below the highest, so the levels
//! can be rewritten run by run to one bit, which the decoder copies straight into the mask.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::{Encoding, Repetition};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type};
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_footer::internal::Layout;

use crate::pages::visit_pages;
use crate::slots::FieldIndex;

/// A flat schema with a column for each of `paths`, and the leaf of `layout` that each reads.
/// `selected` are those leaves in order. `None` unless all are leaves outside lists and maps, and some lie in a struct.
pub(crate) fn lift(
    paths: &[ColumnPath],
    selected: &[usize],
    layout: &Layout,
    fields: &Fields,
) -> Option<(FieldLevels, Vec<usize>)> {
    if paths.len() != selected.len() || !paths.iter().any(ColumnPath::is_nested) {
        return None;
    }
    let mut index = FieldIndex::new(fields);
    let steps: Vec<_> = paths.iter().map(|path| index.descend(path)).collect();
    let mut in_file_order: Vec<_> = (0..paths.len()).collect();
    in_file_order
        .sort_by_cached_key(|slot| steps[*slot].iter().map(|step| step.0).collect::<Vec<_>>());
    let mut leaves = vec![0; paths.len()];
    in_file_order.into_iter().zip(selected).for_each(|(slot, leaf)| leaves[slot] = *leaf);

    let (mut types, mut hints) = (Vec::new(), Vec::new());
    for (slot, leaf) in leaves.iter().enumerate() {
        let (column, name) = (layout.parquet().column(*leaf), slot.to_string());
        let data_type = steps[slot].last()?.1.data_type();
        if column.max_rep_level() > 0 || data_type.is_nested() {
            return None;
        }
        let nullable = column.max_def_level() > 0;
        let lifted = Type::primitive_type_builder(&name, column.physical_type())
            .with_repetition(if nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED })
            .with_converted_type(column.converted_type())
            .with_logical_type(column.logical_type_ref().cloned())
            .with_length(column.type_length())
            .with_precision(column.type_precision())
            .with_scale(column.type_scale());
        types.push(Arc::new(lifted.build().ok()?));
        hints.push(Field::new(name, data_type.clone(), nullable));
    }
    let root = Type::group_type_builder("schema").with_fields(types).build().ok()?;
    let schema = SchemaDescriptor::new(Arc::new(root));
    let levels = parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&hints.into()));
    Some((levels.ok()?, leaves))
}

/// The pages of a leaf whose highest definition level is `highest`, with levels of one bit.
pub(crate) fn lifted_pages(pages: Box<dyn PageReader>, highest: i16) -> Box<dyn PageReader> {
    if highest <= 1 {
        return pages;
    }
    let levels = Levels { highest: highest as u8 };
    let corrupt = || ParquetError::General("a page's definition levels are corrupt".into());
    visit_pages(pages, move |page| levels.rewrite(page).ok_or_else(corrupt))
}

struct Levels {
    /// The limit on a schema's depth keeps it within a byte.
    highest: u8,
}

impl Levels {
    fn width(&self) -> usize {
        (u8::BITS - self.highest.leading_zeros()) as usize
    }

    /// `None` if the levels overrun the page.
    fn rewrite(&self, page: &mut Page) -> Option<()> {
        match page {
            Page::DictionaryPage { .. } => {}
            Page::DataPage { buf, num_values, def_level_encoding, .. } => {
                let mut levels = vec![0; 4];
                let end = if *def_level_encoding == Encoding::RLE {
                    let end = (u32::from_le_bytes(*buf.first_chunk()?) as usize).checked_add(4)?;
                    self.rewrite_runs(buf.get(4..end)?, &mut levels)?;
                    end
                } else {
                    // The deprecated encoding is one packed run without a header.
                    let end = (*num_values as usize * self.width()).div_ceil(8);
                    push_varint(&mut levels, u64::from(num_values.div_ceil(8)) << 1 | 1);
                    self.rewrite_packed(buf.get(..end)?, &mut levels);
                    end
                };
                let length = levels.len() as u32 - 4;
                levels[..4].copy_from_slice(&length.to_le_bytes());
                *def_level_encoding = Encoding::RLE;
                replace_prefix(buf, end, &levels);
            }
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                let (start, mut levels) = (*rep_levels_byte_len as usize, Vec::new());
                let end = start.checked_add(*def_levels_byte_len as usize)?;
                self.rewrite_runs(buf.get(start..end)?, &mut levels)?;
                (*rep_levels_byte_len, *def_levels_byte_len) = (0, levels.len() as u32);
                replace_prefix(buf, end, &levels);
            }
        }
        Some(())
    }

    /// Each run keeps its header, and only its values narrow.
    fn rewrite_runs(&self, mut runs: &[u8], levels: &mut Vec<u8>) -> Option<()> {
        while !runs.is_empty() {
            let length = runs.iter().take(10).position(|byte| *byte < 0x80)? + 1;
            let (header, rest) = runs.split_at(length);
            let count =
                header.iter().rev().fold(0u64, |sum, byte| sum << 7 | u64::from(byte & 127));
            // Some writers pad the levels with zeros.
            if count == 0 {
                break;
            }
            levels.extend_from_slice(header);
            if count & 1 == 0 {
                levels.push(u8::from(*rest.first()? == self.highest));
                runs = &rest[1..];
            } else {
                // Others cut the last run short.
                let bytes = (count >> 1).saturating_mul(self.width() as u64).min(rest.len() as u64);
                let packed;
                (packed, runs) = rest.split_at(bytes as usize);
                self.rewrite_packed(packed, levels);
            }
        }
        Some(())
    }

    fn rewrite_packed(&self, packed: &[u8], levels: &mut Vec<u8>) {
        let (width, highest) = (self.width(), u64::from(self.highest));
        levels.extend(packed.chunks(width).map(|eight| {
            let bits = eight.iter().rev().fold(0u64, |bits, byte| bits << 8 | u64::from(*byte));
            let is_present = |at: usize| (bits >> (at * width)) & ((1 << width) - 1) == highest;
            (0..8).fold(0, |mask, at| mask | u8::from(is_present(at)) << at)
        }));
    }
}

fn push_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Puts `prefix` in place of the first `length` bytes. A decompressed page is not copied.
fn replace_prefix(page: &mut Bytes, length: usize, prefix: &[u8]) {
    let Some(spare) = length.checked_sub(prefix.len()) else {
        *page = [prefix, &page[length..]].concat().into();
        return;
    };
    let mut bytes = BytesMut::from(std::mem::take(page));
    bytes[spare..length].copy_from_slice(prefix);
    *page = bytes.freeze();
    page.advance(spare);
}
