//! The benchmark's files, and their place in the page cache.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::Result;

pub const CALLERS: usize = 2;
pub const MIB: u64 = 1 << 20;
/// Each caller has a file of each size, named `<name>-<caller>`.
pub const LARGE: (&str, u64) = ("large", 448 * MIB);
pub const MEDIUM: (&str, u64) = ("medium", 64 * MIB);
pub const SMALL: (&str, u64) = ("small", 4 * MIB);
/// Files of 4 KiB in `flat/`.
pub const FLAT_FILES: usize = 10_000;
/// Directories of 10 empty files in `partitioned/`.
const PARTITIONS: usize = 1_000;

pub struct Data(TempDir);

impl Data {
    pub fn create() -> Result<Self> {
        let parent = std::env::var("FASTSCAN_BENCH_DIR");
        let parent = parent.as_deref().unwrap_or(env!("CARGO_TARGET_TMPDIR"));
        let data = Self(tempfile::tempdir_in(parent)?);

        let mut random = SmallRng::seed_from_u64(0);
        let mut block = vec![0; MIB as usize];
        for (name, size) in [LARGE, MEDIUM, SMALL] {
            for path in data.files(name) {
                let mut file = File::create(path)?;
                for _ in 0..size / MIB {
                    random.fill_bytes(&mut block);
                    file.write_all(&block)?;
                }
            }
        }
        fs::create_dir(data.root().join("flat"))?;
        for index in 0..FLAT_FILES {
            fs::write(data.root().join(format!("flat/{index}")), &block[..4096])?;
        }
        for partition in 0..PARTITIONS {
            let directory = data.root().join(format!("partitioned/day={partition}"));
            fs::create_dir_all(&directory)?;
            for index in 0..10 {
                File::create(directory.join(index.to_string()))?;
            }
        }
        rustix::fs::syncfs(File::open(data.root())?)?;
        Ok(data)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn files(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        (0..CALLERS).map(move |caller| self.root().join(format!("{name}-{caller}")))
    }

    pub fn evict(&self) -> Result<()> {
        for path in self.files(LARGE.0).chain(self.files(MEDIUM.0)) {
            fadvise(File::open(path)?, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    /// Caches everything but the large files.
    pub fn warm(&self) -> Result<()> {
        for path in self.files(MEDIUM.0).chain(self.files(SMALL.0)) {
            io::copy(&mut File::open(path)?, &mut io::sink())?;
        }
        Ok(())
    }
}
