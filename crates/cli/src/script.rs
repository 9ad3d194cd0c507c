//! Cuts a SQL script into statements while it is being read.

use std::io::{self, BufRead, Cursor, ErrorKind};

/// Where in SQL's syntax the next character falls. Only in `Code` does `;` end a statement.
enum Place {
    Code,
    /// Inside quotes that `close` ends. In `E'…'`, a backslash escapes.
    Quoted {
        close: String,
        backslash_escapes: bool,
    },
    /// Inside this many nested block comments.
    Comment(usize),
}

pub struct Script<'a> {
    input: Box<dyn BufRead + 'a>,
    /// The line being cut, and how much of it is used up.
    line: String,
    used: usize,
    line_number: usize,
    place: Place,
}

impl<'a> Script<'a> {
    /// Reads UTF-8, or UTF-16 with a byte-order mark, as Windows programs save it.
    pub fn new(mut input: impl BufRead + 'a) -> io::Result<Self> {
        let input: Box<dyn BufRead> = match input.fill_buf()? {
            [0xff, 0xfe, ..] => Box::new(from_utf16(input, u16::from_le_bytes)?),
            [0xfe, 0xff, ..] => Box::new(from_utf16(input, u16::from_be_bytes)?),
            _ => Box::new(input),
        };
        Ok(Self { input, line: String::new(), used: 0, line_number: 0, place: Place::Code })
    }

    /// The next statement or backslash command, and the line on which it starts.
    pub fn next_statement(&mut self) -> io::Result<Option<(usize, String)>> {
        let (mut statement, mut first_line) = (String::new(), self.line_number);
        while self.used < self.line.len() || self.read_line()? {
            let rest = &self.line[self.used..];
            let in_code = matches!(self.place, Place::Code);
            if statement.is_empty() && in_code && rest.starts_with('\\') {
                self.used = self.line.len();
                return Ok(Some((self.line_number, rest.to_owned())));
            }
            let is_comment = match self.place {
                Place::Code => ["--", "/*"].iter().any(|open| rest.starts_with(open)),
                Place::Comment(_) => true,
                Place::Quoted { .. } => false,
            };
            let piece = &rest[..self.place.advance(rest, &statement)];
            self.used += piece.len();
            if in_code && piece == ";" {
                if !statement.is_empty() {
                    break;
                }
            } else if !statement.is_empty() {
                // The parser ends a line comment only at LF.
                statement.push_str(if in_code && piece.starts_with("--") { "\n" } else { piece });
            } else if !is_comment && !piece.trim().is_empty() {
                (statement, first_line) = (piece.to_owned(), self.line_number);
            }
        }
        if statement.is_empty() && matches!(self.place, Place::Comment(_)) {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it ends inside a /* comment"));
        }
        Ok((!statement.is_empty()).then_some((first_line, statement)))
    }

    /// Reads the next line, with CRLF as LF. Returns false at the end.
    fn read_line(&mut self) -> io::Result<bool> {
        let mut bytes = Vec::new();
        if self.input.read_until(b'\n', &mut bytes)? == 0 {
            return Ok(false);
        }
        self.line_number += 1;
        let not_text = |_| {
            let cause = format!("line {} is not UTF-8; save the file as UTF-8", self.line_number);
            io::Error::new(ErrorKind::InvalidData, cause)
        };
        let line = String::from_utf8(bytes).map_err(not_text)?;
        let line = if self.line_number == 1 { line.trim_start_matches('\u{feff}') } else { &line };
        self.line = line.replace("\r\n", "\n");
        let is_shebang = self.line_number == 1 && self.line.starts_with("#!");
        self.used = if is_shebang { line_length(&self.line) } else { 0 };
        Ok(self.used < self.line.len() || self.read_line()?)
    }
}

/// Up to and including the first line end. Old Mac files end their lines with a lone CR.
fn line_length(text: &str) -> usize {
    text.find(['\n', '\r']).map_or(text.len(), |end| end + 1)
}

impl Place {
    /// Moves past the first piece of `rest`, which follows `before`, and returns its length.
    fn advance(&mut self, rest: &str, before: &str) -> usize {
        let one = rest.chars().next().map_or(0, char::len_utf8);
        match self {
            Self::Code if rest.starts_with("--") => line_length(rest),
            Self::Code if rest.starts_with("/*") => {
                *self = Self::Comment(1);
                2
            }
            Self::Code => {
                let is_word = |c: char| c.is_alphanumeric() || c == '_';
                let tag =
                    rest.strip_prefix('$').filter(|_| !before.ends_with(is_word)).and_then(|tag| {
                        let length = tag.find(|c| !is_word(c))?;
                        tag[length..].starts_with('$').then(|| &rest[..length + 2])
                    });
                let Some(open) = tag.or(rest.starts_with(['\'', '"', '`']).then(|| &rest[..1]))
                else {
                    return one;
                };
                let prefix = before.strip_suffix(['e', 'E']);
                let backslash_escapes =
                    open == "'" && prefix.is_some_and(|rest| !rest.ends_with(is_word));
                *self = Self::Quoted { close: open.to_owned(), backslash_escapes };
                open.len()
            }
            Self::Quoted { backslash_escapes: true, .. }
                if rest.starts_with('\\') || rest.starts_with("''") =>
            {
                1 + rest[1..].chars().next().map_or(0, char::len_utf8)
            }
            Self::Quoted { close, .. } if rest.starts_with(close.as_str()) => {
                let length = close.len();
                *self = Self::Code;
                length
            }
            Self::Comment(depth) if rest.starts_with("/*") => {
                *depth += 1;
                2
            }
            Self::Comment(depth) if rest.starts_with("*/") => {
                *self = if *depth == 1 { Self::Code } else { Self::Comment(*depth - 1) };
                2
            }
            _ => one,
        }
    }
}

fn from_utf16(mut input: impl BufRead, unit: fn([u8; 2]) -> u16) -> io::Result<Cursor<String>> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    let (pairs, odd) = bytes.as_chunks();
    let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
    let invalid = || io::Error::new(ErrorKind::InvalidData, "it starts as UTF-16 but is not");
    text.filter(|_| odd.is_empty()).map(Cursor::new).ok_or_else(invalid)
}
