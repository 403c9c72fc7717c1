//! `ARGREP`. A step may end in the middle of a long value.

use std::mem;
use std::ops::Range;

use collections::{Array, View};
use memchr::memmem::Finder;
use pages::Arena;
use resp::{Args, GlobMatch, Reply};

use super::reads::{Write, reply_picks, reply_value};
use super::regex::{self, Regex};
use super::{Span, index, limit, pass_one, reply_index};
use crate::commands::arguments::{is, keyword};
use crate::commands::derived::{self, Answer, Derivation, Effort, Sources};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};

/// Redis's limit.
const MAX_TESTS: usize = 250;
/// The work of a step, and of beginning a test, in bytes searched.
const STEP_FUEL: usize = 32 * 1024;
const TEST_COST: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Exact,
    Substring,
    Glob,
    Regex,
}

const KINDS: &[(&str, Kind)] =
    &[("EXACT", Kind::Exact), ("MATCH", Kind::Substring), ("GLOB", Kind::Glob), ("RE", Kind::Regex)];

enum Test {
    Exact(Box<[u8]>),
    /// In lower case, if case is ignored.
    Substring(Box<Finder<'static>>),
    Glob(Box<[u8]>),
    Regex(Box<Regex>),
}

impl Test {
    fn new(kind: Kind, pattern: &[u8], ignores_case: bool, regex_room: &mut usize) -> Outcome<Test> {
        let finder = |needle: &[u8]| Test::Substring(Finder::new(needle).into_owned().into());
        Ok(match kind {
            Kind::Exact => Test::Exact(pattern.into()),
            Kind::Substring if ignores_case => finder(&pattern.to_ascii_lowercase()),
            Kind::Substring => finder(pattern),
            Kind::Glob => Test::Glob(pattern.into()),
            Kind::Regex => Test::Regex(Regex::new(pattern, ignores_case, regex_room)?.into()),
        })
    }

    fn memory(&self) -> usize {
        match self {
            Test::Exact(pattern) | Test::Glob(pattern) => pattern.len(),
            Test::Substring(finder) => size_of::<Finder<'_>>() + finder.needle().len(),
            Test::Regex(regex) => regex.memory(),
        }
    }
}

/// The tests, and how far they have got with one value.
#[derive(Default)]
struct Filter {
    tests: Vec<Test>,
    needs_all: bool,
    ignores_case: bool,
    /// The test in hand, and the bytes that it has dealt with.
    current: usize,
    offset: usize,
    glob: GlobMatch,
    fuel: usize,
    lowered: Vec<u8>,
}

impl Filter {
    /// Whether a value passes. `None` means that the fuel has run out: ask again about the same one.
    fn judge(&mut self, value: &[u8]) -> Option<bool> {
        loop {
            self.fuel = self.fuel.checked_sub(TEST_COST)?;
            let Some(passes) = self.apply(value) else { continue };
            (self.current, self.offset, self.glob) = (self.current + 1, 0, GlobMatch::default());
            if passes != self.needs_all || self.current == self.tests.len() {
                self.current = 0;
                return Some(passes);
            }
        }
    }

    /// Takes the test in hand some way further, and tells its result once it has one.
    fn apply(&mut self, value: &[u8]) -> Option<bool> {
        let (rest, ignores_case) = (&value[self.offset..], self.ignores_case);
        let (result, cost) = match &mut self.tests[self.current] {
            Test::Exact(wanted) => {
                let is_equal = if ignores_case { value.eq_ignore_ascii_case(wanted) } else { *value == **wanted };
                (Some(is_equal), value.len().min(wanted.len()))
            }
            Test::Glob(pattern) => return self.glob.advance(pattern, value, ignores_case, &mut self.fuel),
            Test::Substring(finder) => {
                // Windows overlap by the needle's length.
                let stride = STEP_FUEL.max(finder.needle().len());
                let mut window = &rest[..rest.len().min(stride + finder.needle().len())];
                if ignores_case {
                    self.lowered.clear();
                    self.lowered.extend(window.iter().map(u8::to_ascii_lowercase));
                    window = &self.lowered;
                }
                let is_found = finder.find(window).is_some();
                self.offset += stride;
                ((is_found || window.len() == rest.len()).then_some(is_found), window.len())
            }
            Test::Regex(regex) => {
                let part = &rest[..rest.len().min(self.fuel / regex.cost_of_byte() + 1)];
                self.offset += part.len();
                (regex.feed(part, part.len() == rest.len()), part.len() * regex.cost_of_byte())
            }
        };
        self.fuel = self.fuel.saturating_sub(cost);
        result
    }
}

pub(super) fn argrep(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bounds = [&args[2], &args[3]].map(|word| match word {
        b"-" => Ok(Bound::At(0)),
        b"+" => Ok(Bound::Last),
        _ => index(word).map(Bound::At),
    });
    let ([first, last], mut filter) = (bounds, Filter::default());
    let (bounds, mut most, mut with_values) = ([first?, last?], usize::MAX, false);
    let (mut words, mut patterns) = (args.skip(4).iter(), Vec::new());
    while let Some(word) = words.next() {
        if let Some(kind) = keyword(word, KINDS) {
            let pattern = words.next().ok_or(Error::Syntax)?;
            if patterns.len() == MAX_TESTS {
                return Err(Error::other(format_args!("too many predicates, maximum is {MAX_TESTS}")));
            }
            if kind == Kind::Regex {
                regex::check_length(pattern)?;
            }
            patterns.push((kind, pattern));
        } else if let Some(needs_all) = keyword(word, &[("AND", true), ("OR", false)]) {
            filter.needs_all = needs_all;
        } else if is(word, "LIMIT") {
            most = limit(words.next().ok_or(Error::Syntax)?)?;
        } else if is(word, "WITHVALUES") {
            with_values = true;
        } else if is(word, "NOCASE") {
            filter.ignores_case = true;
        } else {
            return Err(Error::Syntax);
        }
    }
    if patterns.is_empty() {
        return Err(Error::Syntax);
    }
    let mut room = regex::ROOM;
    for (kind, pattern) in patterns {
        filter.tests.push(Test::new(kind, pattern, filter.ignores_case, &mut room)?);
    }
    let grep = Grep { bounds, span: Span::between(0, 0), ranks: 0..0, filter, most, with_values, found: Vec::new() };
    derived::answer(cx, [&args[1]].into_iter(), grep)
}

#[derive(Clone, Copy)]
enum Bound {
    At(u64),
    Last,
}

struct Grep {
    bounds: [Bound; 2],
    span: Span,
    /// Those that are still to be judged.
    ranks: Range<usize>,
    filter: Filter,
    most: usize,
    with_values: bool,
    found: Vec<u64>,
}

impl Grep {
    fn advance(&mut self, array: View<'_, Array>) -> Step {
        self.filter.fuel = STEP_FUEL;
        for (index, value) in array.items(self.ranks.clone(), self.span.from) {
            let Some(passes) = self.filter.judge(&value) else { return Step::More };
            pass_one(&mut self.ranks, self.span.from);
            self.found.extend(passes.then_some(index));
            if self.found.len() == self.most {
                self.ranks = 0..0;
                break;
            }
        }
        Step::Done
    }
}

impl Derivation for Grep {
    /// How long the values are shows only in reading them, so this takes the first step.
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        let array = sources.get(0).view::<Array>()?;
        let [first, last] = self.bounds.map(|bound| match bound {
            Bound::At(index) => index,
            Bound::Last => array.extent().saturating_sub(1),
        });
        self.span = Span::between(first, last);
        self.ranks = array.ranks(self.span.indexes.clone());
        Ok(if self.advance(array) == Step::Done { Effort::Brief } else { Effort::Long })
    }

    fn step(&mut self, sources: Sources<'_>, _: &Arena) -> Outcome<Step> {
        Ok(self.advance(sources.get(0).view()?))
    }

    fn memory(&self) -> usize {
        let tests: usize = self.filter.tests.iter().map(Test::memory).sum();
        tests + self.filter.lowered.capacity() + self.found.capacity() * size_of::<u64>()
    }
}

impl Answer for Grep {
    fn reply(&mut self, sources: Sources<'_>, reply: &mut Reply) {
        let write: Write = match self.with_values {
            false => |reply, _, index| reply_index(reply, index),
            true => |reply, array, index| {
                reply.array(2);
                reply_index(reply, index);
                reply_value(reply, array, index);
            },
        };
        reply.array(self.found.len());
        reply_picks(reply, sources.get(0).view().unwrap_or_default(), mem::take(&mut self.found), write);
    }
}
