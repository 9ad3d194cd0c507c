//! Decodes one column chunk, and only the rows of it that are wanted.
//!
//! The caller keeps a [`Selection`], a bitmap of the rows that are still wanted, and a
//! [`ChunkDecoder`] for each column. Filters clear bits, and what is left is decoded:
//!
//! ```text
//!              dictionary ── predicate ──▶ one verdict for each entry
//!                                                    │
//! selection ──▶ pages with a selected row ──▶ codes ─┴─▶ narrower selection ──▶ other columns
//! ```
//!
//! A predicate is a callback from an array to a mask. It runs once over the dictionary and once
//! for NULL, and rows are then tested by their codes. A page without a selected row is never
//! decompressed, and neither is one whose dictionary has no entry that passes. Pages without a
//! dictionary are tested by their values.
//!
//! A [`RepeatedDecoder`] does the same for a list or a map, or for one item or key of it.
//!
//! The decoder reads nothing itself. Before each step the caller asks for the
//! [missing](ChunkDecoder::missing) byte ranges and [supplies](ChunkDecoder::supply) them, until
//! none are missing.

mod bits;
mod builder;
mod cache;
mod chunk;
mod codec;
mod delta;
mod filter;
mod hybrid;
mod kernels;
mod page;
mod page_table;
mod ranked;
mod repeated;
mod selection;
mod values;

pub use self::builder::can_decode;
pub use self::cache::{CachedPage, PageCache};
pub use self::chunk::{ChunkDecoder, PageCounts};
pub use self::filter::{FilterError, Predicate, Verdicts};
pub use self::page_table::PageIndex;
pub use self::repeated::{ItemTest, Reading, RepeatedDecoder, RepeatedLeaf, can_decode_whole};
pub use self::selection::{Rows, Selection};
