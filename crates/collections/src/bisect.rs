//! Binary search over numbers, for what is in order but is no slice.

use std::ops::Range;

/// The first number in a range of which `is_before` is false, or else its end.
pub(crate) fn bisect(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if is_before(middle) { range.start = middle + 1 } else { range.end = middle }
    }
    range.start
}
