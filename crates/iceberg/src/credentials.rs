//! A table's storage properties, and the credentials that a REST catalog vends for its files.
//!
//! Each vended credential covers a prefix, and the longest prefix that matches a file wins. The
//! `iceberg` crate's `Table` has no place for them, so they travel as one storage property.

use std::collections::HashMap;

use serde::Deserialize;

use crate::location::Location;

/// The property that holds the `storage-credentials` of a REST catalog's answer, as JSON.
pub(crate) const STORAGE_CREDENTIALS: &str = "fastscan.storage-credentials";

pub(crate) type Properties = HashMap<String, String>;

#[derive(Deserialize)]
struct Credential {
    prefix: String,
    config: Properties,
}

pub(crate) struct StorageProperties {
    shared: Properties,
    /// The longest prefix comes first.
    credentials: Vec<Credential>,
}

impl StorageProperties {
    pub fn new(properties: &Properties) -> Self {
        let mut shared = properties.clone();
        let json = shared.remove(STORAGE_CREDENTIALS).unwrap_or_default();
        let mut credentials: Vec<Credential> = serde_json::from_str(&json).unwrap_or_default();
        for Credential { prefix, .. } in &mut credentials {
            // As in a location. A prefix may be a bare scheme.
            let (scheme, rest) = prefix.split_at(prefix.find(':').unwrap_or(prefix.len()));
            *prefix = match scheme.to_ascii_lowercase().as_str() {
                "s3a" | "s3n" => format!("s3{rest}"),
                scheme => format!("{scheme}{rest}"),
            };
        }
        credentials.sort_by_key(|credential| std::cmp::Reverse(credential.prefix.len()));
        Self { shared, credentials }
    }

    /// Which credential covers `location`, if any does.
    pub fn credential_for(&self, location: &Location) -> Option<usize> {
        self.credentials.iter().position(|own| location.as_str().starts_with(&own.prefix))
    }

    pub fn for_location(&self, location: &Location) -> Properties {
        let mut properties = self.shared.clone();
        if let Some(position) = self.credential_for(location) {
            let vended = &self.credentials[position].config;
            // A session token is of no use with any key but its own.
            if vended.contains_key("s3.access-key-id") {
                properties.remove("s3.session-token");
                properties.remove("client.session-token");
            }
            properties.extend(vended.clone());
        }
        properties
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_prefix_wins_and_brings_its_own_token() {
        let vended = ["s3://lake/t", "S3A://lake/t/data/", "s3"]
            .map(|prefix| json!({"prefix": prefix, "config": {"s3.access-key-id": prefix}}));
        let properties = StorageProperties::new(&Properties::from([
            (STORAGE_CREDENTIALS.into(), json!(vended).to_string()),
            ("s3.access-key-id".into(), "shared".into()),
            ("s3.session-token".into(), "shared".into()),
        ]));
        for (location, key) in [
            ("s3://lake/t/metadata/0.json", "s3://lake/t"),
            ("s3n://lake/t/data/0.parquet", "S3A://lake/t/data/"),
            ("s3://other/0.parquet", "s3"),
            ("gs://lake/t/0.parquet", "shared"),
        ] {
            let found = properties.for_location(&Location::parse(location).unwrap());
            assert_eq!(found["s3.access-key-id"], key);
            assert_eq!(found.len(), if key == "shared" { 2 } else { 1 });
        }
    }
}
