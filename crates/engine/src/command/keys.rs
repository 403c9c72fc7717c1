//! Where a command's keys stand among its words.

use std::ops::Range;

use collections::End;
use resp::{Args, parse_i64};

use super::{Command, KeyUse, flags};

/// How some keys are found, starting from one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Search {
    /// That word.
    One,
    /// That word and others, this far apart, as far as the words go.
    Every(usize),
    /// All words from there but the last, which is a timeout.
    AllButLast,
    /// That word tells how many follow it.
    Counted,
    /// That word tells how many pairs of a key and a value follow it.
    CountedPairs,
    /// The first half of the words after `STREAMS`.
    Streams,
    /// Each word that follows this keyword.
    After(&'static str),
    /// That word, unless `MIGRATE` lists its keys.
    UnlessListed,
    /// All words after the `KEYS` among `MIGRATE`'s options.
    Listed,
    /// That word, if this keyword stands before it. Such a key is locked, but `COMMAND` does not tell of it.
    Undisclosed(&'static str),
    /// Every key, if that word is one of these. `COMMAND` does not tell of that either.
    AllFor(&'static [&'static str]),
    /// Whatever keys the patterns of a sort lead to, which no word names.
    Patterns,
    /// The destination of a sort.
    SortStore,
}

impl Search {
    /// How far apart the keys stand.
    pub fn step(self) -> usize {
        match self {
            Search::Every(step) => step,
            Search::CountedPairs => 2,
            _ => 1,
        }
    }

    pub fn is_disclosed(self) -> bool {
        !matches!(self, Search::Undisclosed(_) | Search::AllFor(_))
    }

    pub fn is_counted(self) -> bool {
        matches!(self, Search::Counted | Search::CountedPairs)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeySpec {
    pub first: usize,
    pub search: Search,
    pub usage: KeyUse,
}

impl KeySpec {
    pub const fn new(first: usize, search: Search, usage: KeyUse) -> KeySpec {
        KeySpec { first, search, usage }
    }

    pub const fn at(first: usize, usage: KeyUse) -> KeySpec {
        KeySpec::new(first, Search::One, usage)
    }

    pub const fn from(first: usize, step: usize, usage: KeyUse) -> KeySpec {
        KeySpec::new(first, Search::Every(step), usage)
    }

    /// The words that the keys are among. There are none where a count is wrong.
    pub fn positions(&self, args: Args<'_>) -> Range<usize> {
        let first = self.first;
        match self.search {
            Search::One | Search::Undisclosed(_) => first..first + 1,
            Search::Every(_) => first..args.len(),
            Search::After(_) => first + 1..args.len(),
            Search::UnlessListed => first..first + usize::from(start_of_list(args).is_none()),
            Search::Listed => start_of_list(args).unwrap_or(args.len())..args.len(),
            Search::Patterns | Search::AllFor(_) => 0..0,
            Search::SortStore => sort_values(args, first, &["STORE"]).last().map_or(0..0, |at| at..at + 1),
            Search::AllButLast => first..args.len() - 1,
            Search::Counted | Search::CountedPairs => {
                let count = args.get(first).and_then(parse_i64).and_then(|count| usize::try_from(count).ok());
                let words = count.map(|count| count.saturating_mul(self.search.step()));
                first + 1..first + 1 + words.filter(|&words| words < args.len() - first).unwrap_or(0)
            }
            Search::Streams => {
                // A group or a consumer may be called `STREAMS`.
                let mut at = 1;
                while let Some(word) = args.get(at).filter(|word| !word.eq_ignore_ascii_case(b"STREAMS")) {
                    at += if word.eq_ignore_ascii_case(b"GROUP") { 3 } else { 1 };
                }
                at + 1..at + 1 + args.skip(at + 1).len() / 2
            }
        }
    }

    /// Whether a call may reach keys that its words do not name.
    pub fn reaches_any_key(&self, args: Args<'_>) -> bool {
        match self.search {
            Search::Patterns => sort_values(args, self.first, &["BY", "GET"]).any(|at| args[at].contains(&b'*')),
            Search::AllFor(words) => args.get(self.first).is_some_and(|word| is_among(word, words)),
            _ => false,
        }
    }

    /// The first of a sort's options that takes the right to read any key.
    pub fn first_lookup(&self, args: Args<'_>) -> Option<&'static str> {
        sort_values(args, self.first, &["BY", "GET"]).find_map(|at| {
            if args[at - 1].eq_ignore_ascii_case(b"GET") {
                Some("GET")
            } else {
                args[at].contains(&b'*').then_some("BY")
            }
        })
    }

    #[inline]
    pub fn is_of_keys(&self) -> bool {
        !self.usage.contains(KeyUse::NOT_KEY)
    }

    /// Whether what it finds are keys, of which `COMMAND` tells and to which a user needs a right.
    #[inline]
    pub fn is_of_disclosed_keys(&self) -> bool {
        self.is_of_keys() && self.search.is_disclosed()
    }

    #[inline]
    pub fn keys<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.places(args).filter_map(move |at| args.get(at))
    }

    /// The numbers of the words that are keys.
    #[inline]
    pub fn places<'a>(&self, args: Args<'a>) -> impl Iterator<Item = usize> + use<'a> {
        let keyword = match self.search {
            Search::After(keyword) | Search::Undisclosed(keyword) => Some(keyword.as_bytes()),
            _ => None,
        };
        let step = self.search.step();
        let follows = move |at: usize| {
            keyword.is_none_or(|it| args.get(at - 1).is_some_and(|word| word.eq_ignore_ascii_case(it)))
        };
        self.positions(args).step_by(step).filter(move |&at| at < args.len() && follows(at))
    }
}

impl Command {
    /// Whether it takes a list of keys from its first argument on, as `DEL` does.
    #[inline(always)]
    pub fn begins_with_a_key(&self) -> bool {
        matches!(self.keys, [KeySpec { first: 1, search: Search::Every(_), usage }] if !usage.contains(KeyUse::NOT_KEY))
    }

    /// What one call does with a key whose declaration has to allow for every option.
    #[inline]
    pub fn usage_in(&self, spec: &KeySpec, args: Args<'_>) -> KeyUse {
        if !spec.usage.contains(KeyUse::VARIABLE_FLAGS) {
            return spec.usage;
        }
        let has = |first: usize, options: &[&str]| args.skip(first).iter().any(|word| is_among(word, options));
        match self.name {
            "set" if has(3, &["GET"]) => flags!(KeyUse: RW ACCESS UPDATE),
            "set" if has(3, CONDITIONS) => flags!(KeyUse: RW UPDATE),
            "set" => flags!(KeyUse: OW UPDATE),
            "delex" if !has(2, CONDITIONS) => flags!(KeyUse: RM DELETE),
            "bitfield" if only_reads_fields(args.skip(2)) => flags!(KeyUse: RO ACCESS),
            _ => spec.usage - KeyUse::VARIABLE_FLAGS,
        }
    }
}

/// The options that compare a key's value.
const CONDITIONS: &[&str] = &["IFEQ", "IFNE", "IFDEQ", "IFDNE"];

fn is_among(word: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

fn only_reads_fields(mut operations: Args<'_>) -> bool {
    while let Some(name) = operations.get(0) {
        operations = match operations.len() {
            3.. if name.eq_ignore_ascii_case(b"GET") => operations.skip(3),
            2.. if name.eq_ignore_ascii_case(b"OVERFLOW") => operations.skip(2),
            _ => return false,
        };
    }
    true
}

/// Where the keys that `MIGRATE` lists begin. A user or a password may be called `KEYS`.
fn start_of_list(args: Args<'_>) -> Option<usize> {
    let mut at = 6;
    while !is_among(args.get(at)?, &["KEYS"]) {
        at += if is_among(&args[at], &["AUTH2"]) { 3 } else { 1 + usize::from(is_among(&args[at], &["AUTH"])) };
    }
    Some(at + 1)
}

/// Where the values of some of a sort's options stand. A value may be spelt like an option.
fn sort_values<'a>(args: Args<'a>, first: usize, options: &'static [&str]) -> impl Iterator<Item = usize> + use<'a> {
    let is = move |at: usize, names: &[&str]| is_among(&args[at], names);
    let has_value = move |at: &usize| at + 1 < args.len();
    let next = move |&at: &usize| {
        let values = if is(at, &["LIMIT"]) { 2 } else { is(at, &["BY", "GET", "STORE"]).into() };
        Some(at + 1 + values).filter(has_value)
    };
    std::iter::successors(Some(first).filter(has_value), next).filter(move |&at| is(at, options)).map(|at| at + 1)
}

/// What a command of one key looks for in that key's collection, so that it can be fetched ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aim {
    /// The fields or members from this word on, so many words apart.
    Names(u8, u8),
    /// The member that is the last word.
    LastName,
    /// The same as `Names`, with their places in a sorted set's order.
    Placed(u8, u8),
    /// The deadlines of the fields from this word on.
    Deadlines(u8),
    /// The deadline of the field that is the last word, which is to be changed.
    LastDeadline,
    /// The scores and members that end the command, which are to be written.
    Scored,
    /// The score at this word, if that is one.
    Score(u8),
    /// The indexes of an array from the word after the key on, so many words apart. Zero means that there is one.
    Indexes(u8),
    /// An end of a list or stream, to read or take from and to add to. Few collections stay in the cache without this.
    Outermost(End),
    Beyond(End),
}
