//! The manifest reader, against the `iceberg` crate's and against damaged bytes.

use apache_avro::Codec;
use datafusion_fastscan_iceberg::manifest::ManifestReader;
use iceberg::spec::{DataContentType, FormatVersion, Manifest, ManifestList};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::*;

fn avro_files(table: &str) -> Vec<(&'static str, &'static [u8])> {
    let prefix = format!("{}/", location_of(table));
    let files = fixtures().files.iter();
    let files = files.filter(|(at, _)| at.starts_with(&prefix) && at.ends_with(".avro"));
    files.map(|(at, bytes)| (&**at, &**bytes)).collect()
}

fn first_manifest(table: &str) -> &'static [u8] {
    let mut files = avro_files(table).into_iter();
    files.find(|(at, _)| is_manifest(at)).unwrap().1
}

#[test]
fn agrees_with_the_iceberg_crate() {
    let reader = ManifestReader::default();
    let mut bounds_compared = 0;
    for table in "events v1 uncompressed zstd history partitioned with_deletes types".split(' ') {
        for (location, bytes) in avro_files(table) {
            if is_manifest_list(location) {
                let is_v1 = table == "v1";
                let version = if is_v1 { FormatVersion::V1 } else { FormatVersion::V2 };
                let theirs = ManifestList::parse_with_version(bytes, version).unwrap();
                let theirs = theirs.entries().iter();
                let theirs = theirs.map(|m| (m.manifest_path.clone(), m.manifest_length as u64));
                let ours = reader.manifest_list(bytes).unwrap().into_iter();
                assert!(ours.map(|m| (m.path, m.length)).eq(theirs), "{location}");
                continue;
            }
            let theirs = Manifest::parse_avro(bytes).unwrap();
            let ours = reader.entries_with_metrics(bytes).unwrap();
            let entries: Vec<_> = ours.iter().map(|(entry, _)| entry.clone()).collect();
            assert_eq!(reader.entries(bytes).unwrap(), entries);
            assert_eq!(ours.len(), theirs.entries().len());
            for ((entry, metrics), expected) in ours.iter().zip(theirs.entries()) {
                let file = expected.data_file();
                assert_eq!(entry.path, file.file_path());
                assert_eq!(entry.size, file.file_size_in_bytes());
                assert_eq!(entry.is_live, expected.is_alive());
                assert_eq!(entry.is_delete_file, file.content_type() != DataContentType::Data);
                assert_eq!(metrics.rows, file.record_count());
                for id in 0..16 {
                    let nulls = file.null_value_counts().get(&id).copied();
                    assert_eq!(metrics.null_count(id), nulls);
                    let ours = [metrics.lower_bound(id), metrics.upper_bound(id)];
                    let theirs = [file.lower_bounds(), file.upper_bounds()]
                        .map(|bounds| bounds.get(&id).map(|b| b.to_bytes().unwrap().into_vec()));
                    assert_eq!(ours.map(|bound| bound.map(<[u8]>::to_vec)), theirs);
                    bounds_compared += ours.iter().flatten().count();
                }
            }
        }
    }
    assert!(bounds_compared > 100);
}

fn in_every_codec(bytes: &[u8]) -> [Vec<u8>; 4] {
    let deflate = Codec::Deflate(Default::default());
    let zstd = Codec::Zstandard(Default::default());
    [Codec::Null, deflate, Codec::Snappy, zstd].map(|codec| rewrite_avro(bytes, codec, |_| {}))
}

#[test]
fn reads_every_codec_from_another_writer() {
    let (reader, original) = (ManifestReader::default(), first_manifest("partitioned"));
    let expected = reader.entries_with_metrics(original).unwrap();
    for bytes in in_every_codec(original) {
        assert_eq!(reader.entries_with_metrics(&bytes).unwrap(), expected);
    }
}

#[test]
fn parses_each_schema_once() {
    let reader = ManifestReader::default();
    for (location, bytes) in avro_files("events") {
        if is_manifest(location) {
            reader.entries(bytes).unwrap();
        } else {
            reader.manifest_list(bytes).unwrap();
        }
    }
    assert_eq!(reader.cached_schemas(), 2);
}

#[test]
fn a_cut_file_is_an_error_or_a_prefix() {
    let (reader, bytes) = (ManifestReader::default(), first_manifest("partitioned"));
    let all = reader.entries(bytes).unwrap();
    let decoded = (0..bytes.len()).filter_map(|length| reader.entries(&bytes[..length]).ok());
    // One for each block boundary, which the recorded length catches.
    let prefixes: Vec<_> = (0..all.len()).map(|count| all[..count].to_vec()).collect();
    assert_eq!(decoded.collect::<Vec<_>>(), prefixes);
}

#[test]
fn random_damage_never_panics() {
    let (reader, mut rng) = (ManifestReader::default(), StdRng::seed_from_u64(1));
    let mut refused = 0;
    for original in in_every_codec(first_manifest("types")) {
        for _ in 0..500 {
            let mut bytes = original.clone();
            // Most of a file is header, so aim half of the damage at the records.
            let start = if rng.random() { bytes.len() - 400 } else { 0 };
            for _ in 0..rng.random_range(1..4) {
                bytes[rng.random_range(start..original.len())] = rng.random();
            }
            match reader.entries_with_metrics(&bytes) {
                Ok(entries) => assert!(entries.len() <= 1),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 500, "{refused}");
}

fn long(value: i64) -> Vec<u8> {
    apache_avro::to_avro_datum(&apache_avro::Schema::Long, value).unwrap()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

/// A manifest list whose records end with one more field, and have no field IDs.
fn list_with(extra_type: &str, codec: &str, count: i64, block: &[u8]) -> Vec<u8> {
    let schema = format!(
        r#"{{"type": "record", "name": "list", "namespace": "n", "fields": [
            {{"name": "manifest_path", "type": "string"}}, {{"name": "manifest_length", "type": "long"}},
            {{"name": "partition_spec_id", "type": "int"}}, {{"name": "extra", "type": {extra_type}}}]}}"#
    );
    let header = ["avro.schema", &schema, "avro.codec", codec].map(|text| sized(text.as_bytes()));
    let start = [b"Obj\x01".to_vec(), long(2), header.concat(), long(0)].concat();
    [start, vec![7; 16], long(count), sized(block), vec![7; 16]].concat()
}

fn record(extra: &[u8]) -> Vec<u8> {
    [&sized(b"/m.avro"), &long(9), &long(0), extra].concat()
}

#[test]
fn skips_every_avro_type() {
    let extra = r#"{"type": "record", "name": "all", "fields": [
        {"name": "a", "type": {"type": "fixed", "name": "two", "size": 2}},
        {"name": "b", "type": ["null", "n.two"]},
        {"name": "c", "type": {"type": "enum", "name": "e", "symbols": ["x", "y"]}},
        {"name": "d", "type": {"type": "map", "values": "two"}},
        {"name": "e", "type": {"type": "array", "items": "boolean"}},
        {"name": "f", "type": {"type": "double"}}, {"name": "g", "type": "float"}]}"#;
    let map = [long(1), sized(b"k"), vec![0; 2], long(0)].concat();
    let array_with_byte_size = [long(-2), long(2), vec![1, 0], long(0)].concat();
    let values = [vec![0; 2], long(1), vec![0; 2], long(1), map, array_with_byte_size, vec![0; 12]];
    let bytes = list_with(extra, "null", 2, &record(&values.concat()).repeat(2));

    let manifests = ManifestReader::default().manifest_list(&bytes).unwrap();

    assert_eq!(manifests.len(), 2);
    assert_eq!((&*manifests[1].path, manifests[1].length), ("/m.avro", 9));
}

#[test]
fn hostile_sizes_are_refused() {
    let array = |item: &str| format!(r#"{{"type": "array", "items": {item}}}"#);
    let doubling = (0..12).fold(r#"{"type": "fixed", "name": "t0", "size": 0}"#.into(), |t, i| {
        let again = format!(r#", {{"name": "b", "type": "t{i}"}}"#).repeat(4);
        let (name, first) = (i + 1, format!(r#"{{"name": "a", "type": {t}}}"#));
        format!(r#"{{"type": "record", "name": "t{name}", "fields": [{first}{again}]}}"#)
    });
    let (null, huge) = (r#""null""#, record(&long(i64::MAX)));
    let zeros = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(257);
    let snappy_claim = [0x80, 0x80, 0x80, 0x10, 0, 0, 0, 0];
    let cases = [
        (list_with(&array(r#""long""#), "null", 1, &huge), "ends in the middle"),
        (list_with(r#""bytes""#, "null", 1, &huge), "ends in the middle"),
        (list_with(r#""long""#, "null", 1, &record(&[0xff; 11])), "64 bits"),
        (list_with(r#"["null"]"#, "null", 1, &huge), "no branch"),
        (list_with(&array(null), "null", 1, &huge), "empty items"),
        (list_with(r#"["null", "list"]"#, "null", 1, &huge), "32 levels"),
        (list_with(&doubling, "null", 1, &huge), "100000 types"),
        (list_with(null, "null", i64::MAX, &huge), "5000000 entries"),
        (list_with(null, "null", 1, &huge), "left over"),
        (list_with(null, "zstandard", 1, &zeros), "256 MiB"),
        (list_with(null, "snappy", 1, &snappy_claim), "claims more"),
        (list_with(null, "deflate", 1, &[]), "ends early"),
    ];
    for (bytes, reason) in cases {
        let error = ManifestReader::default().manifest_list(&bytes).unwrap_err();
        assert_mentions(error, &[reason]);
    }
}
