//! Matching a key against all patterns at once, in a step for each byte.
//!
//! A state is the set of places that the patterns have reached. States are made as keys first lead to them, since some
//! sets of patterns have more than could be made beforehand. Matching stops at one that no further byte can change.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Number, Rules, Terms};

/// Past this many, all are forgotten. They take up to 2 MB.
const MAX_STATES: usize = 4096;
/// Set in the number of a state that no byte leads out of.
const SETTLED: u16 = 0x8000;
/// A step that has not been worked out.
const UNKNOWN: u16 = u16::MAX;

/// A rule, and an offset in its pattern.
type Places = Vec<(Number, u16)>;

pub(crate) struct Matcher {
    pub rules: Arc<Rules>,
    /// Copies of the rules' own, for the hot path.
    pub governs: bool,
    pub has_quotas: bool,
    pub has_rules: bool,
    start: u16,
    /// The address and length of the running command's key, and the state that it leads to.
    held: (usize, usize, u16),
    /// By state.
    steps: Vec<[u16; 256]>,
    terms: Vec<Terms>,
    places: Vec<Places>,
    numbers: HashMap<Places, u16>,
}

impl Matcher {
    pub fn new(rules: Arc<Rules>) -> Matcher {
        let (steps, terms, places, numbers) = Default::default();
        let (governs, has_quotas, has_rules) = (rules.governs, rules.has_quotas, !rules.all.is_empty());
        let mut matcher =
            Matcher { rules, governs, has_quotas, has_rules, start: 0, held: (0, 0, 0), steps, terms, places, numbers };
        matcher.start = matcher.state_of((0..matcher.rules.all.len() as Number).map(|number| (number, 0)).collect());
        matcher
    }

    /// Takes up rules that are newer than its own.
    pub fn follow(&mut self, rules: &Arc<Rules>) {
        if rules.version > self.rules.version {
            *self = Matcher::new(rules.clone());
        }
    }

    #[inline(always)]
    pub fn terms(&mut self, key: &[u8]) -> &Terms {
        self.judge(key).1
    }

    #[inline(always)]
    pub fn judge(&mut self, key: &[u8]) -> (&Rules, &Terms) {
        let (address, len, held) = self.held;
        let state = if (address, len) == (key.as_ptr().addr(), key.len()) { held } else { self.walk_apart(key) };
        (&self.rules, &self.terms[usize::from(state)])
    }

    /// Matches a key once for all that its command will ask. The name must stay as it is until [`Self::release`].
    #[inline(always)]
    pub fn hold(&mut self, key: &[u8]) -> (&Rules, &Terms) {
        self.held = (key.as_ptr().addr(), key.len(), self.walk(key));
        (&self.rules, &self.terms[usize::from(self.held.2)])
    }

    #[inline(always)]
    pub fn release(&mut self) {
        self.held.0 = 0;
    }

    /// Keeps the loop out of the code of every write.
    #[inline(never)]
    fn walk_apart(&mut self, key: &[u8]) -> u16 {
        self.walk(key)
    }

    #[inline(always)]
    fn walk(&mut self, key: &[u8]) -> u16 {
        match self.follow_steps(self.start, key) {
            UNKNOWN => self.walk_new_steps(key),
            state => state & !SETTLED,
        }
    }

    /// Stops at a state that is settled or unknown, as their numbers are past the last.
    #[inline(always)]
    fn follow_steps(&self, mut state: u16, mut key: &[u8]) -> u16 {
        while let (Some(steps), [byte, rest @ ..]) = (self.steps.get(usize::from(state)), key) {
            (state, key) = (steps[usize::from(*byte)], rest);
        }
        state
    }

    #[cold]
    #[inline(never)]
    fn walk_new_steps(&mut self, key: &[u8]) -> u16 {
        let start = self.start;
        let step = |state: u16, byte: &u8| match self.follow_steps(state, &[*byte]) {
            UNKNOWN => self.work_out(state, *byte),
            next => next,
        };
        key.iter().fold(start, step) & !SETTLED
    }

    fn rest_at(&self, (number, offset): (Number, u16)) -> &[u8] {
        &self.rules.rule(number).declared.pattern[offset.into()..]
    }

    #[cold]
    fn work_out(&mut self, state: u16, byte: u8) -> u16 {
        let step = |&place @ (number, offset): &(Number, u16)| match self.rest_at(place) {
            [b'*', ..] => Some(place),
            rest => {
                let (accepts, after) = resp::glob_step(rest, byte);
                accepts.then_some((number, offset + (rest.len() - after.len()) as u16))
            }
        };
        let places = self.places[usize::from(state)].iter().filter_map(step).collect();
        if self.steps.len() >= MAX_STATES {
            *self = Matcher::new(self.rules.clone());
            return self.state_of(places);
        }
        let next = self.state_of(places);
        self.steps[usize::from(state)][usize::from(byte)] = next;
        next
    }

    fn state_of(&mut self, reached: Places) -> u16 {
        // A star may stand for nothing.
        let stars = |place| self.rest_at(place).iter().take_while(|&&byte| byte == b'*').count() as u16;
        let with_stars =
            |(number, offset)| (0..=stars((number, offset))).map(move |skipped| (number, offset + skipped));
        let mut places: Places = reached.into_iter().flat_map(with_stars).collect();
        places.sort_unstable();
        places.dedup();
        // What a pattern has yet to find before its last star no longer matters once it has got there.
        let certain: Vec<_> =
            places.iter().filter(|&&place| self.rest_at(place) == b"*").map(|(number, _)| *number).collect();
        places.retain(|&place| certain.binary_search(&place.0).is_err() || matches!(self.rest_at(place), b"*" | b""));
        if let Some(&known) = self.numbers.get(&places) {
            return known;
        }
        let is_settled = places.len() == 2 * certain.len();
        let number = self.steps.len() as u16 | if is_settled { SETTLED } else { 0 };
        let matched = places.iter().filter(|&&place| self.rest_at(place).is_empty()).map(|(number, _)| *number);
        self.terms.push(self.rules.terms(matched.collect()));
        self.steps.push([UNKNOWN; 256]);
        self.numbers.insert(places.clone(), number);
        self.places.push(places);
        number
    }
}
