//! Reads arbitrary bytes as an Iceberg manifest list and as a manifest.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../crates/iceberg/src"]
mod source {
    pub mod avro;
    pub mod manifest;
}

use source::{avro, manifest};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let reader = manifest::ManifestReader::default();
    let _ = reader.manifest_list_with_details(bytes);
    let entries = reader.entries(bytes);
    let Ok(with_metrics) = reader.entries_with_metrics(bytes) else {
        return;
    };
    // A purge skips the metrics that a scan decodes. Both must see the same files.
    let entries = entries.expect("fewer fields were asked for");
    assert!(entries.iter().eq(with_metrics.iter().map(|(entry, _)| entry)));
    for (_, metrics) in &with_metrics {
        std::hint::black_box(metrics.partition_value(1000, "day"));
        std::hint::black_box((metrics.null_count(1), metrics.nan_count(1)));
        std::hint::black_box((metrics.lower_bound(1), metrics.upper_bound(2)));
    }
});
