//! Gives each distinct string of a column a small number, by its view.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, StringViewArray};
use datafusion::arrow::buffer::Buffer;

/// A table this empty nearly always answers at its first slot, so the processor predicts that.
const SLOT_BITS: u32 = 14;
const MAX_ENTRIES: usize = 1 << (SLOT_BITS - 2);
/// Keys past this many bytes are left to an aggregate that accounts for its memory.
const MAX_STRING_BYTES: usize = 1 << 20;
/// Views are not worth looking up if more than one in this many is new.
const MIN_ROWS_PER_VIEW: usize = 8;
/// No string has these views, since none is 4 GiB long.
const NULL: u128 = u128::MAX;
const VACANT: u128 = u128::MAX - 1;

/// A small table from keys of 16 bytes to numbers.
#[derive(Default)]
pub(super) struct Numbers {
    /// For each slot, a position in `entries`. The first entry stands for a vacant slot.
    slots: Vec<u16>,
    entries: Vec<(u128, usize)>,
}

impl Numbers {
    fn clear(&mut self) {
        self.slots.clear();
    }

    /// Sets `out` to the number of each of `keys`. `new` is asked about one that is not in the table,
    /// with its position. Gives `None` if that does, or if the table is full.
    pub fn look_up(
        &mut self,
        keys: &[u128],
        out: &mut Vec<usize>,
        mut new: impl FnMut(u128, usize) -> Option<usize>,
    ) -> Option<()> {
        if self.slots.is_empty() {
            self.slots.resize(1 << SLOT_BITS, 0);
            self.entries = vec![(VACANT, 0)];
        }
        out.resize(keys.len(), 0);
        let mut row = 0;
        loop {
            row += self.look_up_at_first_slots(&keys[row..], &mut out[row..]);
            let Some(&key) = keys.get(row) else { return Some(()) };
            let mut slot = first_slot(key);
            out[row] = loop {
                match self.entries[usize::from(self.slots[slot])] {
                    (known, number) if known == key => break number,
                    (VACANT, _) if self.entries.len() > MAX_ENTRIES => return None,
                    (VACANT, _) => {
                        self.slots[slot] = self.entries.len() as u16;
                        self.entries.push((key, new(key, row)?));
                    }
                    _ => slot = (slot + 1) % (1 << SLOT_BITS),
                }
            };
            row += 1;
        }
    }

    /// Numbers keys until one is not at its first slot, and says how many that were. As a function
    /// of its own, this loop keeps everything in registers.
    #[inline(never)]
    fn look_up_at_first_slots(&self, keys: &[u128], out: &mut [usize]) -> usize {
        let (slots, entries) = (&self.slots[..1 << SLOT_BITS], &self.entries[..]);
        for (row, (&key, out)) in keys.iter().zip(out).enumerate() {
            match entries.get(usize::from(slots[first_slot(key)])) {
                Some(&(known, number)) if known == key => *out = number,
                _ => return row,
            }
        }
        keys.len()
    }
}

fn first_slot(key: u128) -> usize {
    let mixed = u128::from(key as u64 ^ 0x9e37_79b9_7f4a_7c15)
        * u128::from((key >> 64) as u64 ^ 0xc2b2_ae3d_27d4_eb4f);
    let folded = mixed as u64 ^ (mixed >> 64) as u64;
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

/// The distinct values of one column, NULL included, numbered in order of appearance.
#[derive(Default)]
pub(super) struct Strings {
    by_view: Numbers,
    /// What the views of long strings in that table point into. They are held so that no other
    /// buffers can take their addresses.
    buffers: Vec<Buffer>,
    by_value: HashMap<Option<Arc<str>>, usize>,
    values: Vec<Option<Arc<str>>>,
    bytes: usize,
    rows: usize,
    new_views: usize,
    with_nulls: Vec<u128>,
}

impl Strings {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Sets `out` to the number of each row's value. Gives `None` if the values are too varied.
    pub fn number(&mut self, column: &StringViewArray, out: &mut Vec<usize>) -> Option<()> {
        let buffers = column.data_buffers();
        if buffers.len() != self.buffers.len()
            || !buffers.iter().zip(&self.buffers).all(|(new, old)| new.ptr_eq(old))
        {
            self.by_view.clear();
            self.buffers = buffers.to_vec();
        }
        let views = match column.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                self.with_nulls.clear();
                self.with_nulls.extend(
                    column
                        .views()
                        .iter()
                        .zip(nulls)
                        .map(|(view, is_valid)| if is_valid { *view } else { NULL }),
                );
                &self.with_nulls[..]
            }
            None => column.views(),
        };
        self.rows += views.len();
        self.by_view.look_up(views, out, |view, row| {
            let value = (view != NULL).then(|| Arc::<str>::from(column.value(row)));
            let number = *self.by_value.entry(value).or_insert_with_key(|value| {
                self.bytes += value.as_deref().map_or(0, str::len);
                self.values.push(value.clone());
                self.values.len() - 1
            });
            self.new_views += 1;
            let pays = self.new_views <= MAX_ENTRIES + self.rows / MIN_ROWS_PER_VIEW;
            (pays && self.values.len() <= MAX_ENTRIES && self.bytes <= MAX_STRING_BYTES)
                .then_some(number)
        })
    }

    pub fn values(&self, numbers: impl Iterator<Item = usize>) -> ArrayRef {
        Arc::new(numbers.map(|number| self.values[number].as_deref()).collect::<StringViewArray>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_views_into_other_buffers_are_other_strings() {
        let (mut strings, mut numbers) = (Strings::default(), Vec::new());
        let (one, other) = (Some("a long string, the first"), Some("a long string, the other"));
        for (values, expected) in [
            ([one, None, Some(""), one], [0, 1, 2, 0]),
            ([other, Some(""), one, None], [3, 2, 0, 1]),
        ] {
            strings.number(&StringViewArray::from_iter(values), &mut numbers).unwrap();
            assert_eq!(numbers, expected);
        }
        let many =
            StringViewArray::from_iter_values((0..MAX_ENTRIES).map(|number| number.to_string()));
        assert_eq!(strings.number(&many, &mut numbers), None);
    }
}
