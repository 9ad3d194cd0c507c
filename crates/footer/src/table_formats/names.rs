//! The table formats that their files' names give away. Their logs may be in a database.

use super::Format;

/// The format that names a data file as `path` ends, and the length of the table's folder in
/// `path`, as far as the name tells. The user chose the folders in its first `chosen` bytes, and one
/// of Hive's transactions can be read alone.
pub(super) fn format_of(path: &str, chosen: usize) -> Option<(Format, usize)> {
    let (mut start, mut parent) = (0, "");
    while let Some((folder, _)) = path[start..].split_once('/') {
        if start >= chosen && is_transaction_folder(folder) {
            return Some((Format::HiveAcid, start));
        }
        (start, parent) = (start + folder.len() + 1, folder);
    }
    let has_uuid_after = |prefix| path[start..].strip_prefix(prefix).and_then(after_uuid).is_some();
    if has_uuid_after("ducklake-") {
        return Some((Format::DuckLake, start));
    }
    let is_bucket = parent.strip_prefix("bucket-").is_some_and(is_number);
    (is_bucket && has_uuid_after("data-")).then(|| (Format::Paimon, start - parent.len() - 1))
}

/// Hive pads its write IDs to seven digits, which tells `base_0000005` from `base_2024`. Impala
/// does not, but writes a single ID twice, as in `delta_5_5`.
fn is_transaction_folder(name: &str) -> bool {
    let is_padded = |id: &str| id.len() == 7 && id.starts_with('0') && is_number(id);
    if let Some(rest) = name.strip_prefix("base_") {
        return rest.split('_').next().is_some_and(is_padded);
    }
    let Some(rest) = name.strip_prefix("delete_").unwrap_or(name).strip_prefix("delta_") else {
        return false;
    };
    let mut ids = rest.split('_');
    ids.next().zip(ids.next()).is_some_and(|(first, last)| {
        (is_padded(first) && is_padded(last))
            || (first == last && first.len() < 7 && is_number(first))
    })
}

/// Whether `name` is like `00001-<UUID>.metadata.json`, which is Iceberg's wherever it lies.
pub(super) fn is_iceberg_metadata(name: &str) -> bool {
    let rest = name.split_once('-').filter(|(version, _)| is_number(version));
    let ending = rest.and_then(|(_, rest)| after_uuid(rest));
    matches!(ending, Some(".metadata.json" | ".gz.metadata.json" | ".metadata.json.gz"))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// What follows the UUID that `text` starts with.
pub(crate) fn after_uuid(text: &str) -> Option<&str> {
    let (uuid, rest) = text.split_at_checked(36)?;
    let fits = |(position, byte): (usize, u8)| match position {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    uuid.bytes().enumerate().all(fits).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_formats_own_names_give_it_away() {
        for (path, expected) in [
            ("t/base_0000005/000000_0", Some((Format::HiveAcid, 2))),
            ("base_0000005_v0000123/000000_0", Some((Format::HiveAcid, 0))),
            ("t/delta_0000001_0000004_0000/1/000000_0", Some((Format::HiveAcid, 2))),
            ("t/delete_delta_0000002_0000002/bucket_00000", Some((Format::HiveAcid, 2))),
            ("t/delta_5_5/a_data.0.parq", Some((Format::HiveAcid, 2))),
            ("t/bucket-0/data-#-0.parquet", Some((Format::Paimon, 2))),
            ("t/ducklake-#-delete.parquet", Some((Format::DuckLake, 2))),
            ("t/base_1000000/a.parquet", None),
            ("t/base_2024/a.parquet", None),
            ("t/base_20240101/a.parquet", None),
            ("t/delta_2024_01/a.parquet", None),
            ("t/delta_20240101_20240101/a.parquet", None),
            ("t/base_0000005", None),
            ("t/bucket-0/data-0.parquet", None),
            ("t/data-#-0.parquet", None),
            ("t/ducklake-export.parquet", None),
        ] {
            let path = path.replace('#', "01b6a930-6564-409b-b8f4-ed1307790d72");
            assert_eq!(format_of(&path, 0), expected, "{path}");
        }
    }
}
