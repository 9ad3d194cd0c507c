//! Turns the ranges of one read into few requests to a remote store.

use std::ops::Range;

use bytes::Bytes;
use datafusion_fastscan_parquet::ranges::merge;
use futures::{StreamExt, TryStreamExt, stream};

/// Fetching a gap of this size takes about as long as a request's round trip.
const MAX_GAP: u64 = 1 << 20;
/// The most bytes that one read fetches only because they lie between its ranges.
const MAX_GAP_TOTAL: u64 = 8 << 20;
/// Merging stops at this size, beyond which parallel requests finish sooner.
const MAX_MERGED: u64 = 8 << 20;
const PARALLEL_REQUESTS: usize = 10;

/// A range to fetch, and how many of its bytes are wanted.
struct Request {
    range: Range<u64>,
    wanted: u64,
}

/// Disjoint requests, ascending, each holding some ranges whole.
pub(super) struct Requests(Vec<Request>);

impl Requests {
    pub fn covering(ranges: &[Range<u64>]) -> Self {
        let pieces = merge(ranges.iter().cloned(), |_, _| false);
        let widest = widest_gap_to_bridge(&pieces);
        let (mut requests, mut spare) = (Vec::<Request>::new(), MAX_GAP_TOTAL);
        for piece in pieces {
            let wanted = piece.end - piece.start;
            match requests.last_mut() {
                Some(last)
                    if piece.start - last.range.end <= widest.min(spare)
                        && piece.end - last.range.start <= MAX_MERGED =>
                {
                    spare -= piece.start - last.range.end;
                    (last.range.end, last.wanted) = (piece.end, last.wanted + wanted);
                }
                _ => requests.push(Request { range: piece, wanted }),
            }
        }
        Self(requests)
    }

    /// How many bytes the requests fetch.
    pub fn size(&self) -> u64 {
        self.0.iter().map(|request| request.range.end - request.range.start).sum()
    }

    /// The bytes of the `ranges` that these requests cover. `get` must return whole ranges.
    pub async fn fetch<E, F: Future<Output = Result<Bytes, E>>>(
        &self,
        ranges: &[Range<u64>],
        get: impl Fn(Range<u64>) -> F,
    ) -> Result<Vec<Bytes>, E> {
        let gets: Vec<_> = self.0.iter().map(|request| get(request.range.clone())).collect();
        let fetched: Vec<_> = stream::iter(gets).buffered(PARALLEL_REQUESTS).try_collect().await?;
        let cut = |range: &Range<u64>| {
            let at = self.0.partition_point(|request| request.range.start <= range.start) - 1;
            let (Request { range: whole, wanted }, bytes) = (&self.0[at], &fetched[at]);
            let inside = (range.start - whole.start) as usize..(range.end - whole.start) as usize;
            // A slice would keep the gaps in memory for as long as it is being decoded.
            match *wanted < bytes.len() as u64 / 2 {
                true => Bytes::copy_from_slice(&bytes[inside]),
                false => bytes.slice(inside),
            }
        };
        Ok(ranges.iter().map(cut).collect())
    }
}

/// Each bridged gap saves one request, so the narrowest get the budget first.
fn widest_gap_to_bridge(pieces: &[Range<u64>]) -> u64 {
    let gaps = pieces.windows(2).map(|pair| pair[1].start - pair[0].end);
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap <= MAX_GAP).collect();
    gaps.sort_unstable();
    let mut total = 0;
    let affordable = gaps.into_iter().take_while(|gap| {
        total += gap;
        total <= MAX_GAP_TOTAL
    });
    affordable.last().unwrap_or(0)
}
