//! Finding the patterns in key names, such as `user:*:cart`.
//!
//! A name is a run of segments. From a sample of names, a [`Learner`] works out which segments are words that many
//! names share, one level at a time. Any other segment is an identifier, and is written as a star. A pattern is a glob
//! that matches its keys. It may match others too, which have a more specific pattern.

use std::ops::AddAssign;

use ahash::{AHashMap, AHashSet, RandomState};

/// No more of a name than this bears on its pattern.
pub const MAX_NAME: usize = 96;
/// Segments past this many are all one star.
const MAX_LEVELS: u32 = 8;
/// Where no more than this many different segments follow a prefix, each that recurs is a word.
const FEW: u32 = 12;
/// Among more, a word has one part in so many of the names: at the start of a name, and later.
const SHARES: [u32; 2] = [256, 32];
/// So is any segment without digits whose names have one part in so many of all the weight.
const WEIGHTY: f64 = 16.0;
/// Any further pattern is counted under `*`.
const MAX_PATTERNS: usize = 1024;

struct Segment<'a> {
    text: &'a [u8],
    /// Empty for the last.
    delimiter: &'a [u8],
}

impl<'a> Segment<'a> {
    /// The first of `rest`, which is then what follows it. It is `None` after the last.
    fn take(rest: &mut Option<&'a [u8]>) -> Option<Segment<'a>> {
        let all = rest.take()?;
        let end = all.iter().position(|byte| b":/.-_|#,;=@ {}".contains(byte)).unwrap_or(all.len());
        *rest = all.get(end + 1..);
        Some(Segment { text: &all[..end], delimiter: all.get(end..=end).unwrap_or_default() })
    }

    /// The letters of a segment such as `item42`.
    fn stem(&self) -> Option<&'a [u8]> {
        let (stem, number) = self.text.split_at(self.text.iter().position(u8::is_ascii_digit)?);
        (!stem.is_empty() && number.iter().all(u8::is_ascii_digit)).then_some(stem)
    }
}

/// What is kept of a segment.
#[derive(Clone, Copy, Hash)]
enum Kept<'a> {
    Word(&'a [u8]),
    /// These bytes, and then a star.
    Stem(&'a [u8]),
}

/// A hash of the pattern so far.
type Path = u64;

#[derive(Clone, Default)]
pub struct Patterns {
    hasher: RandomState,
    known: AHashSet<Path>,
}

impl Patterns {
    fn path(&self, before: Path, kept: Kept<'_>, segment: &Segment<'_>) -> Path {
        self.hasher.hash_one((before, kept, segment.delimiter))
    }

    fn step<'a>(&self, before: Path, segment: &Segment<'a>) -> (Kept<'a>, Path) {
        let with_path = |kept| (kept, self.path(before, kept, segment));
        let mut candidates = [Some(Kept::Word(segment.text)), segment.stem().map(Kept::Stem)].into_iter().flatten();
        let known = candidates.by_ref().map(with_path).find(|(_, path)| self.known.contains(path));
        known.unwrap_or_else(|| with_path(if segment.text.is_empty() { Kept::Word(b"") } else { Kept::Stem(b"") }))
    }

    /// Replaces the contents of `pattern`. A name of [`MAX_NAME`] bytes may be the start of a longer one.
    pub fn write(&self, name: &[u8], pattern: &mut Vec<u8>) {
        pattern.clear();
        let (mut rest, mut path) = (Some(&name[..name.len().min(MAX_NAME)]), 0);
        // Where the pattern ends with a star, but for a delimiter that the next star would swallow.
        let mut star_end = None;
        for level in 0.. {
            let Some(segment) = Segment::take(&mut rest) else { break };
            let is_cut = level == MAX_LEVELS || rest.is_none() && name.len() >= MAX_NAME;
            let kept;
            (kept, path) = if is_cut { (Kept::Stem(b""), path) } else { self.step(path, &segment) };
            let (Kept::Word(text) | Kept::Stem(text)) = kept;
            match (kept, star_end.take()) {
                (Kept::Stem(b""), Some(end)) => pattern.truncate(end),
                _ => {
                    let spell = |&byte: &u8| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
                    pattern.extend(text.iter().flat_map(spell).chain(matches!(kept, Kept::Stem(_)).then_some(b'*')));
                }
            }
            if is_cut {
                break;
            }
            star_end = (matches!(kept, Kept::Stem(_)) && segment.delimiter != b":").then_some(pattern.len());
            pattern.extend(segment.delimiter);
        }
    }
}

/// How far one name has been followed.
struct Cursor {
    /// In the learner's bytes.
    rest: std::ops::Range<usize>,
    path: Path,
    weight: f64,
}

#[derive(Default)]
struct Seen {
    names: u32,
    weight: f64,
    before: Path,
    has_digits: bool,
    is_prefix: bool,
}

/// Give it names, and then call [`Self::learn`] until that returns false.
#[derive(Default)]
pub struct Learner {
    patterns: Patterns,
    bytes: Vec<u8>,
    distinct: AHashSet<u64>,
    cursors: Vec<Cursor>,
    total_weight: f64,
    level: u32,
    /// How many cursors have been counted at this level, and then how many moved on.
    counted: usize,
    seen: AHashMap<Path, Seen>,
    /// For each path, its names and its different next segments.
    branches: AHashMap<Path, (u32, u32)>,
}

impl Learner {
    /// The names that one call of [`Self::learn`] deals with.
    const STEP: usize = 1024;

    /// `weight` is what the name matters, such as its bytes. A name that is given again is passed over.
    pub fn add(&mut self, name: &[u8], weight: f64) {
        let name = &name[..name.len().min(MAX_NAME)];
        if self.distinct.insert(self.patterns.hasher.hash_one(name)) {
            self.cursors.push(Cursor { rest: self.bytes.len()..self.bytes.len() + name.len(), path: 0, weight });
            self.bytes.extend(name);
            self.total_weight += weight;
        }
    }

    /// Works for up to about a tenth of a millisecond. False means that there is nothing more to learn.
    pub fn learn(&mut self) -> bool {
        if self.level == MAX_LEVELS || self.cursors.is_empty() {
            return false;
        }
        let (count, first) = (self.cursors.len(), self.counted % self.cursors.len());
        let numbers = first..count.min(first + Self::STEP);
        self.counted += numbers.len();
        if self.counted <= count {
            numbers.for_each(|number| self.count(number));
        } else {
            numbers.for_each(|number| self.advance(number));
        }
        if self.counted == count {
            self.judge();
        } else if self.counted == 2 * count {
            self.cursors.retain(|cursor| cursor.rest.start <= cursor.rest.end);
            (self.level, self.counted) = (self.level + 1, 0);
        }
        true
    }

    /// Learns whatever is left to learn.
    pub fn finish(mut self) -> Patterns {
        while self.learn() {}
        self.patterns
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity()
            + self.cursors.capacity() * size_of::<Cursor>()
            + self.distinct.capacity() * size_of::<u64>()
            + self.seen.capacity() * size_of::<(Path, Seen)>()
    }

    fn count(&mut self, number: usize) {
        let Cursor { ref rest, path: before, weight } = self.cursors[number];
        let segment = Segment::take(&mut Some(&self.bytes[rest.clone()])).expect("there is a first");
        let (names, branches) = self.branches.entry(before).or_default();
        *names += 1;
        // Once it is known that there are many, a segment with digits cannot be a word.
        let has_digits = segment.text.iter().any(u8::is_ascii_digit);
        let word = (!has_digits || *branches <= FEW).then_some(Kept::Word(segment.text));
        for kept in [word, segment.stem().map(Kept::Stem)].into_iter().flatten() {
            let is_word = matches!(kept, Kept::Word(_));
            let seen = self.seen.entry(self.patterns.path(before, kept, &segment)).or_insert_with(|| {
                *branches += u32::from(is_word);
                let is_prefix = self.level == 0 && (!is_word || !segment.delimiter.is_empty());
                Seen { before, has_digits: has_digits && is_word, is_prefix, ..Seen::default() }
            });
            if !segment.text.first().is_some_and(u8::is_ascii_digit) {
                (seen.names, seen.weight) = (seen.names + 1, seen.weight + weight);
            }
        }
    }

    fn judge(&mut self) {
        for (path, seen) in self.seen.drain().filter(|(_, seen)| seen.names > 0) {
            let (names, branches) = self.branches[&seen.before];
            let recurs = seen.names > 1 || seen.is_prefix;
            let is_common = seen.names > 2 && seen.names * SHARES[self.level.min(1) as usize] >= names;
            let is_weighty = seen.weight * WEIGHTY > self.total_weight && (recurs || branches == 1 || self.level == 0);
            if recurs && branches <= FEW || !seen.has_digits && (is_common || is_weighty) {
                self.patterns.known.insert(path);
            }
        }
        self.branches.clear();
    }

    fn advance(&mut self, number: usize) {
        let cursor = &mut self.cursors[number];
        let segment = Segment::take(&mut Some(&self.bytes[cursor.rest.clone()])).expect("there is a first");
        cursor.path = self.patterns.step(cursor.path, &segment).1;
        cursor.rest.start += segment.text.len() + 1;
    }
}

/// Sums by pattern, for a bounded number of patterns.
#[derive(Clone, Default)]
pub struct ByPattern<T> {
    sums: AHashMap<Box<[u8]>, T>,
    pattern: Vec<u8>,
}

impl<T: Default + AddAssign> ByPattern<T> {
    pub fn add(&mut self, patterns: &Patterns, name: &[u8], figures: T) {
        let mut pattern = std::mem::take(&mut self.pattern);
        patterns.write(name, &mut pattern);
        self.add_to(&pattern, figures);
        self.pattern = pattern;
    }

    pub fn add_to(&mut self, pattern: &[u8], figures: T) {
        match self.sums.get_mut(pattern) {
            Some(sum) => *sum += figures,
            None => {
                let pattern = if self.sums.len() < MAX_PATTERNS { pattern } else { b"*" };
                *self.sums.entry(pattern.into()).or_default() += figures;
            }
        }
    }

    pub fn get(&self, pattern: &[u8]) -> Option<&T> {
        self.sums.get(pattern)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &T)> {
        self.sums.iter().map(|(pattern, sum)| (&**pattern, sum))
    }

    /// The `most` that are greatest by `measure`, in order. The rest are added to `*`, which may make one more.
    pub fn ranked(mut self, most: usize, measure: impl Fn(&T) -> f64) -> Vec<(Box<[u8]>, T)> {
        let mut other = self.sums.remove(b"*".as_slice());
        let mut all: Vec<_> = self.sums.into_iter().collect();
        let order =
            |a: &(Box<[u8]>, T), b: &(Box<[u8]>, T)| measure(&b.1).total_cmp(&measure(&a.1)).then(a.0.cmp(&b.0));
        all.sort_unstable_by(order);
        all.drain(most.min(all.len())..).for_each(|(_, sum)| *other.get_or_insert_default() += sum);
        all.extend(other.map(|sum| (b"*".as_slice().into(), sum)));
        all.sort_by(order);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns_of(names: &[Vec<u8>]) -> Vec<(String, f64)> {
        let (mut learner, mut counts) = (Learner::default(), ByPattern::default());
        names.iter().for_each(|name| learner.add(name, 1.0));
        let patterns = learner.finish();
        for name in names {
            counts.add(&patterns, name, 1.0);
            assert!(resp::glob_matches(&counts.pattern, name, false), "{:?} {name:?}", counts.pattern);
        }
        let ranked = counts.ranked(usize::MAX, |count| *count);
        ranked.into_iter().map(|(pattern, count)| (pattern.escape_ascii().to_string(), count)).collect()
    }

    fn word(random: &mut fastrand::Rng, len: usize) -> String {
        (0..len).map(|_| random.lowercase()).collect()
    }

    #[test]
    fn identifiers_of_every_usual_kind_become_stars() {
        let (mut random, mut names) = (fastrand::Rng::with_seed(3), Vec::new());
        let mut add = |count, name: &mut dyn FnMut(usize, &mut fastrand::Rng) -> String| {
            names.extend((0..count).map(|number| name(number, &mut random).into_bytes()))
        };
        add(900, &mut |number, _| format!("user:{number}:cart"));
        add(800, &mut |_, random| format!("user:{}:profile", word(random, 7)));
        add(700, &mut |_, random| {
            let groups = [8, 4, 4, 4, 12].map(|len| (0..len).map(|_| random.digit(16)).collect::<String>());
            format!("celery-task-meta-{}", groups.join("-"))
        });
        add(600, &mut |number, _| format!("item{number}"));
        add(500, &mut |number, random| format!("api:v2:/{}/{number}/{}", word(random, 5), word(random, 5)));
        add(400, &mut |number, _| format!(":1:views.{number}"));
        add(300, &mut |_, random| word(random, 9));
        add(200, &mut |_, random| format!("mail:{}@{}.org", word(random, 6), word(random, 6)));
        let expected = [
            ("user:*:cart", 900.0),
            ("user:*:profile", 800.0),
            ("celery-task-meta-*", 700.0),
            ("item*", 600.0),
            ("api:v2:/*", 500.0),
            (":*:views.*", 400.0),
            ("*", 300.0),
            ("mail:*.org", 200.0),
        ];
        assert_eq!(patterns_of(&names), expected.map(|(pattern, count)| (pattern.to_string(), count)));
    }

    #[test]
    fn a_few_keys_are_grouped_by_their_prefix() {
        let names = ["config:alpha", "config:beta", "lock:7", "a*[b:1", "board"].map(|name| name.into());
        let patterns: Vec<_> = patterns_of(&names).into_iter().map(|(pattern, _)| pattern).collect();
        assert_eq!(patterns, ["config:*", r"a\\*\\[b:*", "board", "lock:*"]);
    }

    #[test]
    fn patterns_match_their_keys_and_are_few_however_keys_are_named() {
        let mut random = fastrand::Rng::with_seed(9);
        for alphabet in [&b"ab:"[..], b"a1:.-*\\[", &(0..=255).collect::<Vec<u8>>()] {
            let mut name = |_| (0..random.usize(1..200)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let patterns = patterns_of(&(0..5000).map(&mut name).collect::<Vec<_>>());
            assert!(patterns.len() <= MAX_PATTERNS + 1);
            assert_eq!(patterns.iter().map(|(_, count)| count).sum::<f64>(), 5000.0);
        }
    }
}
