//! Avro's binary encoding, with every length checked against the bytes that are there.

use super::error::{Decoded, malformed};
use super::schema::Node;

const CUT_SHORT: &str = "it ends in the middle of a value";

pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        let Some((taken, rest)) = self.rest.split_at_checked(length) else {
            return malformed(CUT_SHORT);
        };
        self.rest = rest;
        Ok(taken)
    }

    pub fn long(&mut self) -> Decoded<i64> {
        let mut zigzag = 0u64;
        for (index, &byte) in self.rest.iter().enumerate() {
            if index == 9 && byte > 1 {
                return malformed("an integer is longer than 64 bits");
            }
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        malformed(CUT_SHORT)
    }

    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        match usize::try_from(self.long()?) {
            Ok(length) => self.take(length),
            Err(_) => malformed("a length is negative"),
        }
    }

    /// Calls `item` for each item of an array or map. `item` must consume at least one
    /// byte, which bounds the work whatever count the input claims.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<()>) -> Decoded<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                let _size_in_bytes = self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
    }

    /// Reads which branch of a union follows.
    pub fn branch<'n>(&mut self, branches: &'n [Node]) -> Decoded<&'n Node> {
        let index = self.long()?;
        match usize::try_from(index).ok().and_then(|at| branches.get(at)) {
            Some(branch) => Ok(branch),
            None => malformed(format!("a union has no branch {index}")),
        }
    }

    pub fn skip(&mut self, node: &Node) -> Decoded<()> {
        match node {
            Node::Null => Ok(()),
            Node::Integer => self.long().map(drop),
            Node::Fixed(length) => self.take(*length).map(drop),
            Node::Bytes => self.bytes().map(drop),
            Node::Array(item) => self.items(|cursor| cursor.skip(item)),
            Node::Map(value) => self.items(|cursor| {
                cursor.bytes()?;
                cursor.skip(value)
            }),
            Node::Union(branches) => {
                let branch = self.branch(branches)?;
                self.skip(branch)
            }
            Node::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.node)),
        }
    }

    /// Skips a value and returns its encoding.
    pub fn encoded(&mut self, node: &Node) -> Decoded<&'a [u8]> {
        let before = self.rest;
        self.skip(node)?;
        Ok(&before[..before.len() - self.rest.len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_zigzag_encoded() {
        let smallest = [[0xff; 9].as_slice(), &[1]].concat();
        for (bytes, value) in [(&[0][..], 0), (&[1], -1), (&[0x80, 1], 64), (&smallest, i64::MIN)] {
            assert_eq!(Cursor::new(bytes).long().unwrap(), value);
        }
    }

    #[test]
    fn lengths_are_checked_against_the_input() {
        assert_eq!(Cursor::new(&[4, 7, 8]).bytes().unwrap(), [7, 8]);
        for bytes in [&[6, 7, 8][..], &[1], &[0x80]] {
            assert!(Cursor::new(bytes).bytes().is_err());
        }
    }
}
