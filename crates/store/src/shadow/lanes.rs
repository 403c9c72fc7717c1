//! A set of places in a shadow's table, with a hand that sweeps round it.

pub(super) struct Lanes {
    words: Vec<u64>,
    len: usize,
}

impl Lanes {
    pub fn new(places: usize) -> Lanes {
        Lanes { words: vec![0; places.div_ceil(64)], len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory(&self) -> usize {
        size_of_val(&*self.words)
    }

    pub fn has(&self, place: usize) -> bool {
        self.words[place / 64] >> (place % 64) & 1 == 1
    }

    /// Returns whether it was in the set.
    pub fn set(&mut self, place: usize, is_in: bool) -> bool {
        let was_in = self.has(place);
        self.words[place / 64] ^= u64::from(was_in != is_in) << (place % 64);
        self.len = self.len + usize::from(is_in) - usize::from(was_in);
        was_in
    }

    /// Moves a hand on to the next place in the set, which must have one.
    pub fn advance(&self, hand: &mut usize) -> usize {
        let (mut number, mut word) = (*hand / 64, self.words[*hand / 64] & (!1 << (*hand % 64)));
        while word == 0 {
            number = if number + 1 == self.words.len() { 0 } else { number + 1 };
            word = self.words[number];
        }
        *hand = number * 64 + word.trailing_zeros() as usize;
        *hand
    }
}
