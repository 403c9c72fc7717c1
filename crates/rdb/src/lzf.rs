//! LZF, the compression of long strings. The one crate for it is deprecated, and the format has three instructions:
//!
//! ```text
//! 000nnnnn  <n + 1 bytes>          take these bytes
//! nnnddddd  dddddddd               repeat n + 2 bytes from d + 1 back (n is 1 to 6)
//! 111ddddd  nnnnnnnn  dddddddd     repeat n + 9 bytes from d + 1 back
//! ```

const MAX_LITERAL: usize = 32;
const MIN_REPEAT: usize = 3;
const MIN_LONG_REPEAT: usize = 9;
const MAX_REPEAT: usize = MIN_LONG_REPEAT + 255;
const MAX_DISTANCE: usize = 1 << 13;
/// No instruction yields more per byte than the longest repeat, which takes three.
const MAX_EXPANSION: usize = MAX_REPEAT / 3;

/// Keeps its memory from one string to the next.
#[derive(Default)]
pub(crate) struct Compressor {
    /// Where each hash of three bytes was last seen.
    last_seen: Vec<usize>,
    output: Vec<u8>,
}

impl Compressor {
    /// The compressed form of `input`, if it fits in `limit` bytes.
    pub(crate) fn compress(&mut self, input: &[u8], limit: usize) -> Option<&[u8]> {
        let Self { last_seen, output } = self;
        // The table is sized to the input, so that short strings clear little.
        let slots = input.len().clamp(64, 2 * MAX_DISTANCE).next_power_of_two();
        last_seen.clear();
        last_seen.resize(slots, 0);
        output.clear();
        let (mut written_to, mut at) = (0, 0);
        while let Some(&[a, b, c]) = input[at..].first_chunk::<MIN_REPEAT>() {
            let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> (u32::BITS - slots.ilog2());
            let earlier = std::mem::replace(&mut last_seen[hash as usize], at);
            let distance = at - earlier;
            let len = match distance {
                1..=MAX_DISTANCE => common_prefix(&input[earlier..], &input[at..]),
                _ => 0,
            };
            if len < MIN_REPEAT {
                at += 1;
                continue;
            }
            write_literals(output, &input[written_to..at]);
            write_repeat(output, len, distance);
            at += len;
            written_to = at;
        }
        if output.len() + (input.len() - written_to) > limit {
            return None;
        }
        write_literals(output, &input[written_to..]);
        (output.len() <= limit).then_some(output)
    }
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take(MAX_REPEAT).take_while(|(left, right)| left == right).count()
}

fn write_literals(output: &mut Vec<u8>, bytes: &[u8]) {
    for run in bytes.chunks(MAX_LITERAL) {
        output.push(run.len() as u8 - 1);
        output.extend_from_slice(run);
    }
}

fn write_repeat(output: &mut Vec<u8>, len: usize, distance: usize) {
    let [high, low] = (distance as u16 - 1).to_be_bytes();
    match len.checked_sub(MIN_LONG_REPEAT) {
        Some(extra) => output.extend([0b111 << 5 | high, extra as u8, low]),
        None => output.extend([(len as u8 - 2) << 5 | high, low]),
    }
}

/// Decompresses one string after another, each in steps.
#[derive(Default)]
pub(crate) struct Inflater {
    output: Vec<u8>,
    consumed: usize,
    /// The bytes of the string that are still to come.
    missing: usize,
}

impl Inflater {
    pub(crate) fn memory(&self) -> usize {
        self.output.capacity()
    }

    /// Begins a string of `len` bytes, unless `input` is too short to stand for so many.
    pub(crate) fn start(&mut self, input: &[u8], len: usize) -> Option<()> {
        self.output.clear();
        (self.consumed, self.missing) = (0, len);
        (len <= input.len().saturating_mul(MAX_EXPANSION)).then_some(())
    }

    /// Makes room for the whole string, because growing would copy it. Pages are touched only as it is decompressed.
    pub(crate) fn reserve(&mut self) -> Option<()> {
        if self.output.capacity() < self.missing {
            self.output = Vec::new();
        }
        self.output.try_reserve_exact(self.missing).ok()
    }

    pub(crate) fn output(&self) -> &[u8] {
        &self.output
    }

    pub(crate) fn into_output(self) -> Vec<u8> {
        self.output
    }

    /// Drops the output that no repeat can reach.
    pub(crate) fn forget(&mut self) {
        self.output.drain(..self.output.len().saturating_sub(MAX_DISTANCE));
    }

    /// Adds about `amount` bytes to the output. Tells whether the string is complete, or `None` if it is corrupt.
    pub(crate) fn step(&mut self, whole_input: &[u8], amount: usize) -> Option<bool> {
        let (output, mut input) = (&mut self.output, whole_input.get(self.consumed..)?);
        let (enough, full) = (output.len() + amount, output.len() + self.missing);
        while output.len() < enough
            && let Some(&opcode) = input.split_off_first()
        {
            let room = full - output.len();
            let low_bits = usize::from(opcode & 0x1f);
            let count = match opcode >> 5 {
                0 => {
                    output.extend_from_slice(input.split_off(..=low_bits).filter(|run| run.len() <= room)?);
                    continue;
                }
                0b111 => MIN_LONG_REPEAT + usize::from(*input.split_off_first()?),
                short => usize::from(short) + 2,
            };
            let distance = (low_bits << 8 | usize::from(*input.split_off_first()?)) + 1;
            let start = output.len().checked_sub(distance).filter(|_| count <= room)?;
            // A repeat may overlap its own output, so it is copied in pieces that already exist.
            let end = output.len() + count;
            while output.len() < end {
                let piece = (output.len() - start).min(end - output.len());
                output.extend_from_within(start..start + piece);
            }
        }
        (self.consumed, self.missing) = (whole_input.len() - input.len(), full - output.len());
        (input.is_empty() == (self.missing == 0)).then_some(input.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn compress(input: &[u8], limit: usize) -> Option<Vec<u8>> {
        Compressor::default().compress(input, limit).map(<[u8]>::to_vec)
    }

    fn decompress(input: &[u8], len: usize) -> Option<Vec<u8>> {
        let mut inflater = Inflater::default();
        inflater.start(input, len)?;
        inflater.reserve()?;
        while !inflater.step(input, 7)? {}
        Some(inflater.output)
    }

    #[test]
    fn a_repeat_may_overlap_itself() {
        assert_eq!(decompress(b"\x02abc\xc0\x02", 11).unwrap(), b"abcabcabcab");
    }

    #[test]
    fn corrupt_input_is_refused() {
        assert_eq!(decompress(b"\x02ab", 3), None, "a literal cut short");
        assert_eq!(decompress(b"\x00a\xe0\x00", 10), None, "a repeat cut short");
        assert_eq!(decompress(b"\x00a\x20\x01", 4), None, "a repeat from before the start");
        assert_eq!(decompress(b"\x00a\x20\x00", 3), None, "more than declared");
        assert_eq!(decompress(b"\x00a\x20\x00", 5), None, "less than declared");
    }

    #[test]
    fn an_impossible_length_reserves_nothing() {
        assert_eq!(decompress(b"\x00a", usize::MAX), None);
    }

    #[test]
    fn the_most_compressible_input_is_within_the_expansion_bound() {
        let input = vec![0; 1 << 20];
        let packed = compress(&input, input.len() / 80).unwrap();
        assert_eq!(decompress(&packed, input.len()).unwrap(), input);
    }

    #[test]
    fn repeats_reach_exactly_as_far_back_as_the_format_allows() {
        let packed_len = |distance: usize| {
            let input = [b"0123456789", &vec![0; distance - 10][..], b"0123456789"].concat();
            let packed = compress(&input, usize::MAX).unwrap();
            assert_eq!(decompress(&packed, input.len()).unwrap(), input);
            packed.len()
        };
        assert!(packed_len(MAX_DISTANCE) < packed_len(MAX_DISTANCE + 1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn compression_round_trips(runs in vec((vec(any::<u8>(), 0..40), 1..30usize), 0..12)) {
            let input: Vec<u8> = runs.iter().flat_map(|(run, times)| run.repeat(*times)).collect();
            let packed = compress(&input, usize::MAX).unwrap();
            prop_assert_eq!(compress(&input, packed.len()), Some(packed.clone()));
            prop_assert!(packed.is_empty() || compress(&input, packed.len() - 1).is_none());
            prop_assert_eq!(decompress(&packed, input.len()), Some(input));
        }

        #[test]
        fn noise_never_outgrows_its_declared_length(
            noise in vec(prop_oneof![0..3u8, Just(0x20), Just(0xe0), any::<u8>()], 0..12),
            len in 0..24usize,
        ) {
            prop_assert!(decompress(&noise, len).is_none_or(|output| output.len() == len && output.capacity() == len));
        }
    }
}
