//! Cuts a large row group into pieces, which take less memory and each choose how to filter.

use datafusion_fastscan_footer::internal::Columns;

use crate::selection::Part;

/// The fewest rows that a piece spans. The last may have half as many.
const PIECE_ROWS: usize = 128 << 10;
/// A piece has at least this many bytes for each that the next must read again.
const BYTES_PER_REPEATED_BYTE: u64 = 32;
/// The same for the filter's leaves alone, which are all that a selective filter reads.
const FILTER_BYTES_PER_REPEATED_BYTE: u64 = 4;

/// Whether `part` spans enough rows for two pieces, and wants most of them.
pub(crate) fn is_large(part: &Part) -> bool {
    let span = part.selected.span().len();
    span > PIECE_ROWS + PIECE_ROWS / 2 && part.selected.count() > span / 2
}

/// The first piece of `part` and the rest, if there is a cheap place to cut `leaves`.
pub(crate) fn cut(
    part: &Part,
    columns: &Columns,
    leaves: &[usize],
    filter_leaves: &[usize],
) -> Option<(Part, Part)> {
    let is_cheap = |row: usize, leaves: &[usize], ratio: u64| {
        let costs = leaves.iter().map(|leaf| Cost::of_cut(part, columns, *leaf, row));
        let (before, repeated) =
            costs.fold((0, 0), |sum, c| (sum.0 + c.before, sum.1 + c.repeated));
        repeated <= before / ratio
    };
    let largest =
        leaves.iter().copied().max_by_key(|leaf| columns.byte_count(part.group, *leaf))?;
    let starts = part.index(largest)?.locations.iter().map(|page| page.first_row_index as usize);
    let span = part.selected.span();
    let allowed = span.start + PIECE_ROWS..span.end.saturating_sub(PIECE_ROWS / 2);
    let row = starts.filter(|row| allowed.contains(row)).find(|row| {
        is_cheap(*row, filter_leaves, FILTER_BYTES_PER_REPEATED_BYTE)
            && is_cheap(*row, leaves, BYTES_PER_REPEATED_BYTE)
    })?;
    Some((part.within(span.start..row), part.within(row..span.end)))
}

/// The bytes of one chunk that lie before a cut, and those that both sides of it need.
struct Cost {
    before: u64,
    repeated: u64,
}

impl Cost {
    fn of_cut(part: &Part, columns: &Columns, leaf: usize, row: usize) -> Self {
        let Some(index) = part.index(leaf) else {
            return Self { before: 0, repeated: columns.byte_count(part.group, leaf) };
        };
        let pages = &index.locations;
        let (first, next) = (index.holding(part.selected.span().start), index.holding(row));
        let mut repeated = 0;
        if pages[next].first_row_index < row as i64 {
            repeated += pages[next].compressed_page_size as u64;
        }
        let encoded = columns.chunk(part.group, leaf).dictionary_encoded_pages();
        if encoded.is_none_or(|encoded| next < encoded) {
            repeated += pages[0].offset as u64 - columns.byte_range(part.group, leaf).start;
        }
        Self { before: (pages[next].offset - pages[first].offset) as u64, repeated }
    }
}
