//! Names for segments and for versions of files. They are stored, so they must never change.

use std::fmt;

use datafusion_fastscan_footer::internal::files::FileId;

const FNV_PRIME: u128 = (1 << 88) + 0x13b;

/// The 128-bit FNV-1a hash of a list of numbers and texts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u128);

impl Fingerprint {
    pub const EMPTY: Self = Self(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d);

    /// `None` if the store offers only a size and a time, which a rewrite may keep.
    pub fn of_file(file: &FileId) -> Option<Self> {
        let meta = file.meta();
        let print = (Self::EMPTY.text(meta.location.as_ref()).number(meta.size))
            .number(meta.last_modified.timestamp_micros() as u64);
        match (file.local_version(), &meta.e_tag, &meta.version) {
            // Not the device, whose number may change with each boot.
            (Some(local), ..) => {
                let (seconds, nanoseconds) = local.changed();
                Some(print.number(local.inode()).number(seconds as u64).number(nanoseconds as u64))
            }
            (None, None, None) => None,
            (None, e_tag, version) => Some(
                (print.text(e_tag.as_deref().unwrap_or_default()))
                    .text(version.as_deref().unwrap_or_default()),
            ),
        }
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    /// The length goes first, so that no two lists of texts run together alike.
    pub fn text(self, text: &str) -> Self {
        self.number(text.len() as u64).bytes(text.as_bytes())
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        let step = |hash: u128, byte: &u8| (hash ^ u128::from(*byte)).wrapping_mul(FNV_PRIME);
        Self(bytes.iter().fold(self.0, step))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_fnv_1a() {
        assert_eq!(Fingerprint::EMPTY.bytes(b"a").to_string(), "d228cb696f1a8caf78912b704e4a8964");
    }

    #[test]
    fn texts_do_not_run_together() {
        assert_ne!(
            Fingerprint::EMPTY.text("ab").text("c"),
            Fingerprint::EMPTY.text("a").text("bc")
        );
    }
}
