//! The calls that are timed.

use std::hint::black_box;
use std::ops::Range;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng, seq::index::sample};

use crate::Result;
use crate::data::{CALLERS, FLAT_FILES, LARGE, MEDIUM, MIB, SMALL};

const KIB: u64 = 1 << 10;

#[derive(Clone, Copy)]
pub enum Kind {
    /// `get_ranges` of this many ranges of this size.
    Ranges(usize, u64),
    Range(u64),
    /// `get_ranges` of a whole 4 KiB file, a different one each time.
    ManyFiles,
    Head,
    Whole(&'static str),
    Stream,
    List(&'static str),
    ListLevel,
}

pub struct Shape {
    pub name: &'static str,
    pub kind: Kind,
    /// By each caller in each round.
    pub calls: usize,
}

const fn shape(name: &'static str, kind: Kind, calls: usize) -> Shape {
    Shape { name, kind, calls }
}

pub const SHAPES: &[Shape] = &[
    shape("cached 1 x 4 KiB", Kind::Ranges(1, 4 * KIB), 5000),
    shape("cached 4 x 16 KiB", Kind::Ranges(4, 16 * KIB), 2000),
    shape("cached 32 x 16 KiB", Kind::Ranges(32, 16 * KIB), 300),
    shape("cached 200 x 256 B", Kind::Ranges(200, 256), 300),
    shape("cached 8 x 1 MiB", Kind::Ranges(8, MIB), 30),
    shape("cached get_range 4 KiB", Kind::Range(4 * KIB), 3000),
    shape("cached get_range 600 KiB", Kind::Range(600 * KIB), 300),
    shape("cached 4 KiB of 10,000 files", Kind::ManyFiles, 3000),
    shape("cached head of 10,000 files", Kind::Head, 3000),
    shape("cached whole 4 MiB", Kind::Whole(SMALL.0), 50),
    shape("cached whole 64 MiB", Kind::Whole(MEDIUM.0), 2),
    shape("cached stream 64 MiB", Kind::Stream, 1),
    shape("list 10,000 files", Kind::List("flat"), 2),
    shape("list 1,000 x 10 files", Kind::List("partitioned"), 2),
    shape("list_with_delimiter 10,000", Kind::ListLevel, 2),
    shape("uncached 1 x 4 KiB", Kind::Ranges(1, 4 * KIB), 500),
    shape("uncached 4 x 16 KiB", Kind::Ranges(4, 16 * KIB), 200),
    shape("uncached 32 x 16 KiB", Kind::Ranges(32, 16 * KIB), 60),
    shape("uncached 8 x 1 MiB", Kind::Ranges(8, MIB), 8),
    shape("uncached get_range 600 KiB", Kind::Range(600 * KIB), 60),
    shape("uncached whole 64 MiB", Kind::Whole(MEDIUM.0), 1),
    shape("uncached stream 64 MiB", Kind::Stream, 1),
];

#[derive(Clone)]
pub struct Call {
    kind: Kind,
    path: Path,
    ranges: Vec<Range<u64>>,
}

impl Shape {
    pub fn is_uncached(&self) -> bool {
        self.name.starts_with("uncached")
    }

    /// A query lists its table once, and reads it from every core.
    pub fn callers(&self) -> usize {
        match self.kind {
            Kind::List(_) | Kind::ListLevel => 1,
            _ => CALLERS,
        }
    }

    /// What one caller does in one round, on the files under `root`.
    pub fn plan(&self, root: &Path, caller: usize, round: usize) -> Vec<Call> {
        let mut random = SmallRng::seed_from_u64((round * CALLERS + caller) as u64);
        let (file, file_size) = if self.is_uncached() { LARGE } else { MEDIUM };
        let (count, size) = match self.kind {
            Kind::Ranges(count, size) => (count, size),
            Kind::Range(size) => (1, size),
            Kind::ManyFiles => (0, 4 * KIB),
            _ => (0, 1),
        };
        let blocks = (file_size / size) as usize;
        // An uncached round never asks for a block twice.
        let chosen = match self.is_uncached() {
            true => sample(&mut random, blocks, count * self.calls).into_vec(),
            false => (0..self.calls).flat_map(|_| sample(&mut random, blocks, count)).collect(),
        };
        let call = |index: usize| {
            let mut blocks = chosen[index * count..][..count].to_vec();
            blocks.sort_unstable();
            let name = match self.kind {
                Kind::Ranges(..) | Kind::Range(_) => format!("{file}-{caller}"),
                Kind::ManyFiles | Kind::Head => {
                    blocks.push(0);
                    format!("flat/{}", random.random_range(0..FLAT_FILES))
                }
                Kind::Whole(name) => format!("{name}-{caller}"),
                Kind::Stream => format!("{}-{caller}", MEDIUM.0),
                Kind::List(directory) => directory.into(),
                Kind::ListLevel => "flat".into(),
            };
            let range = |block: usize| block as u64 * size..(block as u64 + 1) * size;
            Call {
                kind: self.kind,
                path: root.parts().chain(Path::from(name).parts()).collect(),
                ranges: blocks.into_iter().map(range).collect(),
            }
        };
        (0..self.calls).map(call).collect()
    }
}

impl Call {
    /// Returns how much was read or listed, for the stores to agree on.
    pub async fn run(&self, store: &dyn ObjectStore) -> Result<usize> {
        let path = &self.path;
        Ok(match self.kind {
            Kind::Ranges(..) | Kind::ManyFiles => {
                let answers = store.get_ranges(path, &self.ranges).await?;
                black_box(answers).iter().map(|bytes| bytes.len()).sum()
            }
            Kind::Range(_) => store.get_range(path, self.ranges[0].clone()).await?.len(),
            Kind::Head => store.head(path).await?.size as usize,
            Kind::Whole(_) => black_box(store.get(path).await?.bytes().await?).len(),
            Kind::Stream => {
                let chunks = store.get(path).await?.into_stream();
                let add = async |total, chunk: bytes::Bytes| Ok(total + chunk.len());
                chunks.try_fold(0, add).await?
            }
            Kind::List(_) => store.list(Some(path)).try_collect::<Vec<_>>().await?.len(),
            Kind::ListLevel => store.list_with_delimiter(Some(path)).await?.objects.len(),
        })
    }
}
