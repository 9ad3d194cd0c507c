//! Compares the CPU time that this crate's Avro reader and apache-avro take to read a manifest,
//! as it is and with its first entry repeated 10,000 times. It needs Linux.
//!
//! ```text
//! avro_readers MANIFEST
//! ```

use std::hint::black_box;

use apache_avro::{Codec, Reader, Writer};
use datafusion_fastscan_iceberg::manifest::ManifestReader;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let small = std::fs::read(std::env::args().nth(1).ok_or("usage: avro_readers MANIFEST")?)?;
    let large = repeat_first_entry(&small, 10_000)?;
    let ours = ManifestReader::default();
    for manifest in [small, large] {
        let entries = ours.entries(&manifest)?.len();
        let paths = time(|| Ok(ours.entries(&manifest)?))?;
        let metrics = time(|| Ok(ours.entries_with_metrics(&manifest)?))?;
        let theirs = time(|| {
            Ok(Reader::new(&manifest[..])?.try_for_each(|entry| black_box(entry).map(drop))?)
        })?;
        println!(
            "{entries} entries: {paths:.1} µs for paths, {metrics:.1} µs with metrics, \
             {theirs:.1} µs in apache-avro"
        );
    }
    Ok(())
}

fn repeat_first_entry(manifest: &[u8], times: usize) -> Result<Vec<u8>> {
    let mut reader = Reader::new(manifest)?;
    let entry = reader.next().ok_or("the manifest has no entries")??;
    let codec = Codec::Deflate(Default::default());
    let mut writer = Writer::with_codec(reader.writer_schema(), Vec::new(), codec);
    for _ in 0..times {
        writer.append_value_ref(&entry)?;
    }
    Ok(writer.into_inner()?)
}

/// The microseconds that one call takes, over a second of CPU time.
fn time<T>(read: impl Fn() -> Result<T>) -> Result<f64> {
    let (started, mut calls) = (cpu_microseconds()?, 0u32);
    while cpu_microseconds()? - started < 1e6 {
        // Ever more calls between two looks at the clock, so that those cost nothing.
        for _ in 0..=calls / 4 {
            black_box(read()?);
            calls += 1;
        }
    }
    Ok((cpu_microseconds()? - started) / f64::from(calls))
}

fn cpu_microseconds() -> Result<f64> {
    let counters = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(counters.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e3)
}
