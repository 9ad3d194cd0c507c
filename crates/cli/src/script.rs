//! Cuts a SQL script into statements while it is being read.

use std::io::{self, BufRead, BufReader, ErrorKind};

use encoding_rs_io::DecodeReaderBytesBuilder;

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
    /// In UTF-16, the decoder marks invalid bytes with U+FFFD. It passes UTF-8 on as it is.
    is_utf16: bool,
    /// The line being cut, and how much of it is used up.
    line: String,
    used: usize,
    line_number: usize,
    place: Place,
}

impl<'a> Script<'a> {
    /// Reads UTF-8, or UTF-16 with a byte-order mark, as Windows programs save it.
    pub fn new(mut input: impl BufRead + 'a) -> io::Result<Self> {
        let is_utf16 = matches!(input.fill_buf()?, [0xfe | 0xff, ..]);
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let input = Box::new(BufReader::new(text));
        Ok(Self {
            input,
            is_utf16,
            line: String::new(),
            used: 0,
            line_number: 0,
            place: Place::Code,
        })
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
        let not_text = |encoding| {
            let line = self.line_number;
            let cause = format!("line {line} is not {encoding}; save the file as UTF-8");
            io::Error::new(ErrorKind::InvalidData, cause)
        };
        let line = String::from_utf8(bytes).map_err(|_| not_text("UTF-8"))?;
        if self.is_utf16 && line.contains(char::REPLACEMENT_CHARACTER) {
            return Err(not_text("UTF-16"));
        }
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
                let tag = if before.ends_with(is_word) { None } else { dollar_quote(rest) };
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

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The `$$` or `$tag$` with which `text` starts.
fn dollar_quote(text: &str) -> Option<&str> {
    let tag = text.strip_prefix('$')?;
    let length = tag.find(|c| !is_word(c))?;
    tag[length..].starts_with('$').then(|| &text[..length + 2])
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Each statement after the number of its line, and then the error if there is one.
    fn cut(bytes: &[u8]) -> Vec<String> {
        // One byte at a time, as a pipe may deliver them.
        let mut script = Script::new(BufReader::with_capacity(1, Trickle(bytes))).unwrap();
        let mut found = Vec::new();
        while let Some(next) = script.next_statement().transpose() {
            match next {
                Ok((line, statement)) => found.push(format!("{line}: {statement}")),
                Err(error) => return [found, vec![error.to_string()]].concat(),
            }
        }
        found
    }

    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(1).read(buffer)
        }
    }

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn only_a_semicolon_in_code_ends_a_statement() {
        let script = "#!/bin/fastscan\n;; a ';' \"b;\" `c;`; -- d;\n/* /* ; */ ; */ E'\\';' $t$;$$;$t$;\n\\q\nx$y$; z";
        let expected =
            ["2: a ';' \"b;\" `c;`", "3: E'\\';' $t$;$$;$t$", "4: \\q\n", "5: x$y$", "5: z"];
        assert_eq!(cut(script.as_bytes()), expected);
        assert_eq!(cut(b"a; /* b;"), ["1: a", "it ends inside a /* comment"]);
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        let text = "'é😀';\r\n'a\r\nb';";
        let (little, big) = (utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes));
        for bytes in [text.into(), format!("\u{feff}{text}").into(), little, big] {
            assert_eq!(cut(&bytes), ["1: 'é😀'", "2: 'a\nb'"]);
        }
    }

    #[test]
    fn invalid_bytes_stop_the_script_at_their_line() {
        let stopped = |encoding| format!("line 2 is not {encoding}; save the file as UTF-8");
        assert_eq!(cut(b"a;\n'\xe9';"), ["1: a", &stopped("UTF-8")]);
        assert_eq!(cut(b"\xef\xbb\xbfa;\n'\xe9';"), ["1: a", &stopped("UTF-8")]);
        let (lone_surrogate, half_a_unit) = (&b"\x00\xd8;\x00"[..], &b"b"[..]);
        for end in [lone_surrogate, half_a_unit] {
            let bytes = [&utf16("a;\n", u16::to_le_bytes), end].concat();
            assert_eq!(cut(&bytes), ["1: a", &stopped("UTF-16")]);
        }
        assert_eq!(cut("'\u{fffd}'".as_bytes()), ["1: '\u{fffd}'"]);
    }
}
