//! Refuses a user's file that sqllogictest would misread, or panic on.

use std::path::Path;

use regex::Regex;

use crate::{Result, sql};

/// The number of records in `file`, if it is sound.
pub fn check(file: &Path) -> Result<usize> {
    let name = file.display();
    let bytes = std::fs::read(file).map_err(|error| format!("{name}: {error}"))?;
    let line_at = |offset| bytes[..offset].iter().filter(|byte| **byte == b'\n').count() + 1;
    let text = str::from_utf8(&bytes).map_err(|error| {
        format!("{name}:{} is not UTF-8. Save the file as UTF-8", line_at(error.valid_up_to()))
    })?;
    if text.starts_with('\u{feff}') {
        return Err(format!("{name} starts with a byte-order mark. Save it without one").into());
    }
    // The next record would become part of this one, and `--complete` would then overwrite it.
    let unended =
        Regex::new(r"(?mR)^[^#\r\n].*\r?\n([ \t]+\r?\n)+(#.*\r?\n)*(query|statement|system)( |$)")?;
    if let Some(spaces) = unended.captures(text).and_then(|parts| parts.get(1)) {
        let line = line_at(spaces.start());
        return Err(
            format!("{name}:{line} holds only spaces. End a record with an empty line").into()
        );
    }
    // It would be an SQL comment, and the results more SQL.
    if let Some(dashes) = Regex::new(r"(?mR)^----[ \t]+$")?.find(text) {
        let line = line_at(dashes.start());
        return Err(format!("{name}:{line} has spaces after ----. Remove them").into());
    }
    if text.contains('\r') && !text.contains('\n') {
        return Err(format!("{name} ends its lines with CR. Save it with LF or CRLF").into());
    }
    Ok(sql::parse(file)?.iter().filter_map(sql::checked).count())
}
