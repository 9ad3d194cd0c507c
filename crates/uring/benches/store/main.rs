//! Times the store beside `LocalFileSystem`, and beside `fio` if that is on `PATH`.
//!
//! `cargo bench -p datafusion-fastscan-uring --bench store [-- WORD...]` runs the shapes whose
//! names contain any of the words. The data, about 1.1 GB, goes in a temporary directory under
//! `FASTSCAN_BENCH_DIR`, or else under the build directory.

#[cfg(target_os = "linux")]
mod compare;
#[cfg(target_os = "linux")]
mod data;
#[cfg(target_os = "linux")]
mod shapes;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if std::env::args().any(|argument| argument == "--bench") {
        #[cfg(target_os = "linux")]
        compare::run()?;
    }
    Ok(())
}
