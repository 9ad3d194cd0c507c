//! Table metadata files.

pub(crate) mod adapt;

use std::io::Read;

use flate2::read::MultiGzDecoder;
use iceberg::spec::Snapshot;
use serde::de::DeserializeOwned;

use crate::avro::{Decoded, Malformed, malformed};
use crate::manifest::Totals;
use crate::read_error::MAX_FILE_BYTES;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// Parses a metadata file, gzipped or not.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Decoded<T> {
    let mut expanded = Vec::new();
    let json = if bytes.starts_with(GZIP_MAGIC) {
        MultiGzDecoder::new(bytes)
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut expanded)
            .map_err(|error| Malformed(format!("its gzip data is corrupt: {error}")))?;
        if expanded.len() as u64 > MAX_FILE_BYTES {
            return malformed("it expands past the limit of 1 GiB");
        }
        &expanded
    } else {
        bytes
    };
    serde_json::from_slice(json)
        .map_err(|error| Malformed(format!("it is not Iceberg table metadata: {error}")))
}

/// What the snapshot's summary counts.
pub(crate) fn totals(snapshot: &Snapshot) -> Totals {
    let count = |key: &str| snapshot.summary().additional_properties.get(key)?.parse().ok();
    Totals {
        data_files: count("total-data-files").unwrap_or(0),
        rows: count("total-records"),
        delete_files: count("total-delete-files").unwrap_or(0),
        deletes: ["total-position-deletes", "total-equality-deletes"]
            .into_iter()
            .filter_map(count)
            .fold(0, u64::saturating_add),
    }
}
