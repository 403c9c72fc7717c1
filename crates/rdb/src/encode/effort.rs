//! Deciding which strings are worth the time that it takes to compress them.

use crate::encoding::Compress;
use crate::lzf::Compressor;

/// A shorter string seldom repeats enough of itself.
const MIN_PROMISING: usize = 64;
/// Once this many bytes in a row have failed to shrink, the data is taken to be of a kind that does not.
const PATIENCE: usize = 16 * 1024;
/// Then this many bytes go untried for each that is tried, until one shrinks.
const UNTRIED_PER_TRIED: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Effort {
    None,
    Thrifty,
    #[default]
    Full,
}

#[derive(Default)]
pub(crate) struct Squeezer {
    compressor: Compressor,
    effort: Effort,
    /// The bytes that have been tried since the last success.
    wasted: usize,
    /// The bytes that are still to go untried.
    excused: usize,
}

impl Squeezer {
    pub(crate) fn new(effort: Effort) -> Self {
        Self { effort, ..Self::default() }
    }
}

impl Compress for Squeezer {
    #[inline]
    fn squeeze(&mut self, input: &[u8], limit: usize) -> Option<&[u8]> {
        match self.effort {
            Effort::Full => self.compressor.compress(input, limit),
            Effort::None => None,
            Effort::Thrifty if input.len() < MIN_PROMISING => None,
            Effort::Thrifty if input.len() <= self.excused => {
                self.excused -= input.len();
                None
            }
            Effort::Thrifty => {
                // A slight gain does not pay for decompressing.
                let packed = self.compressor.compress(input, limit.min(input.len() - input.len() / 16));
                self.wasted = if packed.is_some() { 0 } else { self.wasted + input.len() };
                self.excused = if self.wasted < PATIENCE { 0 } else { input.len().min(PATIENCE) * UNTRIED_PER_TRIED };
                packed
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thrift_gives_up_on_noise_and_notices_when_it_ends() {
        let (noise, mut squeezer): (Vec<u8>, _) = ((0..=255).collect(), Squeezer::new(Effort::Thrifty));
        assert!((0..64).all(|_| squeezer.squeeze(&noise, 250).is_none()));
        let shrunk: Vec<_> = (0..100).map(|_| squeezer.squeeze(&[0; 256], 250).is_some()).collect();
        assert_eq!(shrunk, [vec![false; UNTRIED_PER_TRIED], vec![true; 100 - UNTRIED_PER_TRIED]].concat());
    }
}
