//! Short strings.

/// Compares without a call to the library for the lengths that most names have.
#[inline(always)]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match b.len() {
            8..16 => ends_match::<8>(a, b),
            16..=32 => ends_match::<16>(a, b),
            4..8 => ends_match::<4>(a, b),
            _ => a == b,
        }
}
