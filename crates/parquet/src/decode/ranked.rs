//! A bitmap that can count its set bits up to any place at once.

use super::bits::low_bits;
use super::kernels::vectorised;

#[derive(Debug)]
pub struct RankedBits {
    pub words: Vec<u64>,
    /// The number of set bits before each word.
    ranks: Vec<u32>,
}

impl RankedBits {
    pub fn new(words: Vec<u64>) -> Self {
        let mut ranks = vec![0; words.len()];
        vectorised(
            #[inline(always)]
            |_| {
                let mut count = 0;
                for (rank, word) in ranks.iter_mut().zip(&words) {
                    (*rank, count) = (count, count + word.count_ones());
                }
            },
        );
        Self { words, ranks }
    }

    #[inline(always)]
    pub fn set_before(&self, bit: usize) -> usize {
        (self.ranks[bit / 64] + (self.words[bit / 64] & low_bits(bit % 64)).count_ones()) as usize
    }
}
