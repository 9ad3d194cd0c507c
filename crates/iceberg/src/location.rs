//! Locations as Iceberg records them, in one spelling that can be compared.
//!
//! They look like URLs but are not: `%20`, `?` and `#` are part of a file's name.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use object_store::path::Path;

use crate::error::Problem;

pub(crate) const LOCAL_ROOT: &str = "file://";
const MAX_LENGTH: usize = 16 << 10;

/// `scheme://authority`, then a slash and a name for each segment.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location(Arc<str>);

impl Location {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        if text.len() > MAX_LENGTH {
            let start: String = text.chars().take(100).collect();
            let reason = "the location is longer than the limit of 16 KiB";
            return Err(Problem::new(format!("{start:?}…"), reason));
        }
        if text.is_empty() || text.contains(|c: char| c.is_ascii_control()) {
            let reason = "the location is empty or holds a control character";
            return Err(Problem::new(format!("{text:?}"), reason));
        }
        let normalised = match Place::of(text) {
            Place::Local(path) => local(path),
            Place::Remote { scheme, rest } => remote(scheme, rest),
        };
        match normalised {
            Ok(normalised) => Ok(Self(normalised.into())),
            Err(reason) => Err(Problem::new(text, reason)),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The scheme and authority, which pick the store.
    pub fn root(&self) -> &str {
        let authority = self.0.find("://").map_or(0, |at| at + 3);
        let path = self.0[authority..].find('/');
        path.map_or(&self.0, |at| &self.0[..authority + at])
    }

    /// The path within the store.
    pub fn path(&self) -> object_store::Result<Path> {
        Ok(Path::parse(&self.0[self.root().len()..])?)
    }

    /// The path in the file system, if this is local.
    pub fn local_path(&self) -> Option<&std::path::Path> {
        let path = self.0.strip_prefix(LOCAL_ROOT)?;
        Some(if path.is_empty() { "/" } else { path }.as_ref())
    }

    /// The location of an absolute path that has no `.` or `..`.
    pub fn of_local_path(path: &std::path::Path) -> Self {
        Self(format!("{LOCAL_ROOT}{}", path.to_string_lossy().trim_end_matches('/')).into())
    }

    /// The endings of a local path that start with a slash.
    pub fn local_endings(&self) -> impl Iterator<Item = &str> {
        let path = self.0.strip_prefix(LOCAL_ROOT).unwrap_or_default();
        path.match_indices('/').map(|(slash, _)| &path[slash..])
    }

    /// Whether `other` is this location or lies below it. `/a/t` does not contain `/a/t2`.
    pub fn contains(&self, other: &Self) -> bool {
        let rest = other.0.strip_prefix(&*self.0);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

enum Place<'a> {
    Local(&'a str),
    Remote { scheme: &'a str, rest: &'a str },
}

impl<'a> Place<'a> {
    fn of(text: &'a str) -> Self {
        match split_scheme(text) {
            None => Self::Local(text),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => {
                // As for PyIceberg, `file://warehouse/t` is relative and names no host.
                let path = rest.strip_prefix("//").unwrap_or(rest);
                let after_host = path.strip_prefix("localhost");
                Self::Local(after_host.filter(|p| p.starts_with('/')).unwrap_or(path))
            }
            Some((scheme, rest)) => Self::Remote { scheme, rest },
        }
    }
}

/// If `text` is a relative path, how it ends from whichever folder it is followed: `/b/c` for
/// `../b/./c`.
pub(crate) fn relative_ending(text: &str) -> Option<String> {
    match Place::of(text) {
        Place::Local(path) if !path.starts_with('/') => {
            Some(local(&format!("/{path}")).ok()?.split_off(LOCAL_ROOT.len()))
        }
        _ => None,
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let is_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    // One letter is a Windows drive.
    (scheme.len() > 1 && scheme.chars().all(is_scheme)).then_some((scheme, rest))
}

fn local(path: &str) -> Result<String, String> {
    let absolute;
    let path = if path.starts_with('/') {
        path
    } else {
        let resolved = std::path::absolute(path).map_err(|error| error.to_string())?;
        let resolved = resolved.to_str().ok_or("the working directory is not UTF-8")?;
        absolute = resolved.replace(std::path::MAIN_SEPARATOR, "/");
        &absolute
    };
    let mut normalised = String::with_capacity(LOCAL_ROOT.len() + path.len());
    normalised.push_str(LOCAL_ROOT);
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => {
                let parent = normalised.rfind('/').unwrap_or(0);
                normalised.truncate(parent.max(LOCAL_ROOT.len()));
            }
            name => normalised.extend(["/", name]),
        }
    }
    Ok(normalised)
}

fn remote(scheme: &str, rest: &str) -> Result<String, String> {
    let rest = rest.strip_prefix("//").ok_or("the location names no bucket")?;
    let rest = rest.trim_end_matches('/');
    // In a key these are literal, so tidying them away would name some other object.
    if rest.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err("a key with an empty, `.` or `..` segment cannot be addressed".into());
    }
    Ok(match scheme.to_ascii_lowercase().as_str() {
        "s3a" | "s3n" => format!("s3://{rest}"),
        scheme => format!("{scheme}://{rest}"),
    })
}

impl Borrow<str> for Location {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Location {
        Location::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_one_place_are_equal() {
        for text in ["/a/b", "file:/a/b", "file:///a//c/../b/", "FILE://localhost/a/./b"] {
            assert_eq!(parse(text).as_str(), "file:///a/b");
        }
        assert_eq!(parse("S3A://bucket/key/"), parse("s3://bucket/key"));
    }

    #[test]
    fn only_a_relative_path_has_an_ending() {
        for text in ["b/c", "../b/./c", "file://a/../b/c"] {
            assert_eq!(relative_ending(text).as_deref(), Some("/b/c"), "{text}");
        }
        for text in ["/b/c", "file:///b/c", "s3://b/c"] {
            assert_eq!(relative_ending(text), None, "{text}");
        }
    }

    #[test]
    fn url_syntax_is_part_of_a_name() {
        let location = parse("s3://bucket/a%20b?c#d");
        assert_eq!(location.root(), "s3://bucket");
        assert_eq!(location.path().unwrap().as_ref(), "a%20b?c#d");
    }

    #[test]
    fn containment_goes_by_segment() {
        assert!(parse("/a/t").contains(&parse("/a/t/file")));
        assert!(!parse("/a/t").contains(&parse("/a/t2")));
        assert!(!parse("/a/t").contains(&parse("/a/t/../u")));
    }

    #[test]
    fn what_cannot_be_addressed_is_refused() {
        for text in ["", "/a\nb", "s3:key", "s3://bucket/a/../b", &"a".repeat(MAX_LENGTH + 1)] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }
}
