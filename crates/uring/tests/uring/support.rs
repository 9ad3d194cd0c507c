use std::fs::{self, File};
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;
use std::process::Command;

use datafusion_fastscan_uring::{Backend, IoUringObjectStore, RingMode, UringOptions};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

/// A scratch directory and the reference store on it.
pub struct Fixture {
    directory: TempDir,
    pub local: LocalFileSystem,
}

impl Fixture {
    /// Beside the build's output, because `/tmp` is often not a disk.
    pub fn new() -> Self {
        Self::under(env!("CARGO_TARGET_TMPDIR"))
    }

    pub fn under(parent: &str) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        let local = LocalFileSystem::new_with_prefix(&directory).unwrap();
        Self { directory, local }
    }

    pub fn path(&self, name: impl AsRef<std::path::Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Path {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        Path::parse(name).unwrap()
    }

    /// Drops a file from the page cache.
    pub fn evict(&self, name: &str) {
        let file = File::open(self.path(name)).unwrap();
        file.sync_all().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }

    pub fn store(&self, options: UringOptions) -> IoUringObjectStore {
        IoUringObjectStore::with_options(self.local.clone(), options).unwrap()
    }

    /// One store for each way of reading.
    pub fn stores(&self) -> Vec<IoUringObjectStore> {
        let tiny_ring = UringOptions {
            queue_depth: 1,
            max_bytes_in_flight: 64 << 10,
            max_open_files: 0,
            ..ring_only()
        };
        let direct = |options| UringOptions { direct_io: true, ..options };
        [
            UringOptions::default(),
            ring_only(),
            tiny_ring,
            direct(ring_only()),
            pool_only(),
            direct(pool_only()),
        ]
        .map(|options| self.store(options))
        .into()
    }

    /// Fails unless this file system has `RWF_NOWAIT`, which overlayfs lacks.
    pub fn require_nowait(&self) {
        self.write("nowait", "x");
        let file = File::open(self.path("nowait")).unwrap();
        let mut byte = [0];
        let mut buffers = [std::io::IoSliceMut::new(&mut byte)];
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        let result = rustix::io::preadv2(&file, &mut buffers, 0, flags);
        fs::remove_file(self.path("nowait")).unwrap();
        result.expect("this test needs a target folder on a file system with RWF_NOWAIT");
    }
}

pub fn ring_only() -> UringOptions {
    UringOptions { inline_reads: false, ..UringOptions::default() }
}

pub fn pool_only() -> UringOptions {
    UringOptions { ring: RingMode::Off, ..ring_only() }
}

pub fn require_ring() {
    assert_eq!(IoUringObjectStore::new().backend(), Backend::IoUring, "this test needs io_uring");
}

pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes
}

/// A result that can be compared between stores: errors count by their variant.
pub fn outcome<T>(result: object_store::Result<T>) -> Result<T, Discriminant<object_store::Error>> {
    result.map_err(|error| discriminant(&error))
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

/// Runs `body` as the only test of a new process, for tests of process-wide state.
/// `test` is the calling test's full name.
pub fn in_own_process(test: &str, body: impl FnOnce()) {
    const MARKER: &str = "FASTSCAN_URING_TEST_CHILD";
    if std::env::var_os(MARKER).is_some() {
        return body();
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .env(MARKER, "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{stdout}");
    assert!(stdout.contains("1 passed"), "{stdout}");
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Ring threads that have not begun to exit. A joined thread can stay listed for a moment.
pub fn ring_threads() -> usize {
    live_threads("fastscan-uring")
}

/// The threads that the kernel has started for rings.
pub fn kernel_workers() -> usize {
    live_threads("iou-wrk")
}

fn live_threads(name: &str) -> usize {
    const PF_EXITING: u64 = 4;
    let is_live = |stat: &String| {
        let (head, fields) = stat.rsplit_once(") ").unwrap();
        let flags: u64 = fields.split(' ').nth(6).unwrap().parse().unwrap();
        head.contains(name) && flags & PF_EXITING == 0
    };
    fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok())
        .filter(|stat| !stat.is_empty())
        .filter(is_live)
        .count()
}
