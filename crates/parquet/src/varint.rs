//! The variable-length integers of Thrift, and of Parquet's run-length and delta encodings.

/// Takes a number from the front of `bytes`. `None` if they end first, or it has over ten bytes.
#[inline(always)]
pub fn read(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..70).step_by(7) {
        let byte;
        (byte, *bytes) = bytes.split_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// As [`read`], for a signed number in zigzag form.
#[inline(always)]
pub fn read_signed(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = read(bytes)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

pub fn write(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_and_a_cut_one_does_not() {
        for value in [0, 127, 128, 300, u64::MAX] {
            let mut bytes = Vec::new();
            write(&mut bytes, value);
            assert_eq!(read(&mut &bytes[..]), Some(value));
            assert_eq!(read(&mut &bytes[..bytes.len() - 1]), None);
        }
        assert_eq!(read_signed(&mut &[3u8][..]), Some(-2));
    }
}
