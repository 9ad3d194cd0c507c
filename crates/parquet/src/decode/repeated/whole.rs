//! Builds whole lists and maps from their entries.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeListArray, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use parquet::schema::types::ColumnDescPtr;

use super::entries::Entries;
use super::{as_nulls, wrong_levels};
use crate::decode::builder::can_decode;
use crate::decode::chunk::ChunkDecoder;
use crate::decode::selection::Rows;
use crate::{Malformed, Parsed};

/// Whether a [`super::RepeatedDecoder`] can read `data_type` whole from the first of `leaves`.
pub fn can_decode_whole(leaves: &[ColumnDescPtr], data_type: &DataType) -> bool {
    fn fits(field: &Field, above: i16, leaves: &mut std::slice::Iter<'_, ColumnDescPtr>) -> bool {
        let level = above + i16::from(field.is_nullable());
        match field.data_type() {
            DataType::Struct(fields) => {
                !fields.is_empty() && fields.iter().all(|field| fits(field, level, leaves))
            }
            data_type => leaves.next().is_some_and(|leaf| {
                leaf.max_rep_level() == 1
                    && leaf.max_def_level() == level
                    && can_decode(leaf, data_type)
            }),
        }
    }
    match (data_type, leaves.first()) {
        (
            DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _),
            Some(first),
        ) => fits(item, first.repeated_ancestor_def_level(), &mut leaves.iter()),
        _ => false,
    }
}

/// The definition level from which an entry of `leaf` is an item.
fn item_level(leaf: &ChunkDecoder) -> u32 {
    leaf.leaf.repeated_ancestor_def_level() as u32
}

/// Which lists are NULL, given the first entry of each.
pub(super) fn list_nulls(leaf: &mut ChunkDecoder, firsts: &[u32]) -> Parsed<Option<NullBuffer>> {
    Ok(as_nulls(leaf.defined(&Rows::At(firsts), item_level(leaf).saturating_sub(1))?))
}

/// The lists of some rows, without their items.
pub(super) struct Shape {
    firsts: Vec<u32>,
    pub lengths: Vec<u32>,
    pub nulls: Option<NullBuffer>,
}

impl Shape {
    pub fn read(leaf: &mut ChunkDecoder, entries: &Entries, rows: &Rows<'_>) -> Parsed<Self> {
        let firsts = entries.first_of(rows);
        let has_items = leaf.defined(&Rows::At(&firsts), item_level(leaf))?;
        let mut lengths = Vec::with_capacity(rows.len());
        entries.for_each(rows, |start, end| {
            lengths.push((end - start) * u32::from(has_items.value(lengths.len())))
        });
        let nulls = if has_items.has_false() { list_nulls(leaf, &firsts)? } else { None };
        Ok(Self { firsts, lengths, nulls })
    }

    pub fn build(self, data_type: &DataType, mut leaves: &mut [ChunkDecoder]) -> Parsed<ArrayRef> {
        let count = self.lengths.iter().map(|length| *length as usize).sum();
        let first = self.firsts.first().map_or(0, |first| *first as usize);
        let end = self
            .firsts
            .last()
            .zip(self.lengths.last())
            .map_or(0, |(first, length)| (first + length) as usize);
        let mut positions = Vec::new();
        let items = if end - first == count {
            Rows::Range(first..end)
        } else {
            // Most lists are short, and the next one overwrites what this one does not use.
            positions.resize(count + 4, 0);
            let mut at = 0;
            for (&first, &length) in self.firsts.iter().zip(&self.lengths) {
                positions[at..at + 4].copy_from_slice(&[0, 1, 2, 3].map(|nth| first + nth));
                (4..length).for_each(|nth| positions[at + nth as usize] = first + nth);
                at += length as usize;
            }
            Rows::At(&positions[..count])
        };
        let (DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _)) = data_type
        else {
            return Err(wrong_levels());
        };
        let values = build_items(item, item_level(&leaves[0]), &items, &mut leaves)?;
        let (item, lengths) =
            (Arc::clone(item), self.lengths.iter().map(|length| *length as usize));
        let built = match data_type {
            DataType::Map(_, sorted) => {
                let (offsets, pairs) =
                    (OffsetBuffer::from_lengths(lengths), values.as_struct().clone());
                MapArray::try_new(item, offsets, pairs, self.nulls, *sorted)
                    .map(|it| Arc::new(it) as _)
            }
            DataType::List(_) => {
                ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), values, self.nulls)
                    .map(|it| Arc::new(it) as _)
            }
            _ => LargeListArray::try_new(
                item,
                OffsetBuffer::from_lengths(lengths),
                values,
                self.nulls,
            )
            .map(|it| Arc::new(it) as _),
        };
        built.map_err(Malformed::new)
    }
}

/// The values of `field` in `items`, from the first of `leaves`, which it takes off. `above` is the
/// definition level of what holds it.
fn build_items(
    field: &Field,
    above: u32,
    items: &Rows<'_>,
    leaves: &mut &mut [ChunkDecoder],
) -> Parsed<ArrayRef> {
    let DataType::Struct(fields) = field.data_type() else {
        return leaves.split_off_first_mut().ok_or_else(wrong_levels)?.read(items);
    };
    let level = above + u32::from(field.is_nullable());
    // Below a struct that is NULL, even a required one is.
    let is_ever_null = level > item_level(&leaves[0]);
    let nulls = if is_ever_null { as_nulls(leaves[0].defined(items, level)?) } else { None };
    let children = fields
        .iter()
        .map(|child| build_items(child, level, items, leaves))
        .collect::<Parsed<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields.clone(), children, nulls).map_err(Malformed::new)?))
}
