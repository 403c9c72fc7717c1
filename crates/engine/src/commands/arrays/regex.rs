//! `ARGREP`'s regular expressions: POSIX extended ones over bytes, with the escapes and flags that Redis adds.
//!
//! They are respelt for `regex-automata`, whose lazy automaton reads each byte once and can stop after any.

use std::fmt::Write;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::{start, syntax};

use crate::error::{Error, Outcome};

/// Redis's limits.
const MAX_PATTERN: usize = 2048;
const MAX_REPEATS: u32 = 255;
/// The bytes that all of a command's expressions may compile to. This bounds the time of compiling, and of one byte.
pub(super) const ROOM: usize = 256 * 1024;
/// Compiling recurses this deep, and a group takes up to three levels.
const MAX_NESTING: u32 = 100;
/// For the states that one expression has worked out. It forgets them when this is full.
const CACHE_BYTES: usize = 256 * 1024;

const CLASSES: [&str; 12] =
    ["alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "xdigit"];

const TOO_COMPLEX: Error = Error::Said("ERR regular expression is too complex");

fn invalid(why: &str) -> Error {
    Error::other(format_args!("invalid regular expression: {why}"))
}

pub(super) fn check_length(pattern: &[u8]) -> Outcome {
    if pattern.len() > MAX_PATTERN {
        return Err(Error::other(format_args!("regular expression is too long, maximum is {MAX_PATTERN} bytes")));
    }
    Ok(())
}

pub(super) struct Regex {
    automaton: DFA,
    cache: Cache,
    /// Where it has got to in a value.
    state: Option<LazyStateID>,
}

impl Regex {
    /// Takes what it compiles to from `room`.
    pub fn new(pattern: &[u8], ignores_case: bool, room: &mut usize) -> Outcome<Regex> {
        if pattern.is_empty() {
            return Err(Error::Said("ERR regular expression is empty"));
        }
        // Reading a pattern takes time even if it compiles to little.
        *room = room.checked_sub(8 * pattern.len()).ok_or(TOO_COMPLEX)?;
        let bytes = syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true);
        let compiling = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let automaton = DFA::builder()
            .syntax(bytes.case_insensitive(ignores_case).nest_limit(MAX_NESTING))
            .thompson(compiling.nfa_size_limit(Some(*room)))
            .configure(DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true))
            .build(&Speller { rest: pattern, out: String::new() }.respell()?)
            .or(Err(TOO_COMPLEX))?;
        *room = room.saturating_sub(size_of_val(automaton.get_nfa().states()));
        Ok(Regex { cache: automaton.create_cache(), automaton, state: None })
    }

    /// In bytes of a plain search. A byte that leads to a new state may visit the whole expression.
    pub fn cost_of_byte(&self) -> usize {
        2 + self.automaton.get_nfa().states().len() / 4
    }

    pub fn memory(&self) -> usize {
        size_of::<Regex>() + self.automaton.get_nfa().memory_usage() + self.cache.memory_usage()
    }

    /// Reads the next part of a value. Once it tells whether that matches, it is ready for another.
    pub fn feed(&mut self, part: &[u8], is_last: bool) -> Option<bool> {
        const PATIENT: &str = "the automaton is not set to give up";
        let Regex { automaton, cache, state: saved } = self;
        let mut state =
            saved.take().unwrap_or_else(|| automaton.start_state(cache, &start::Config::new()).expect(PATIENT));
        for &byte in part {
            state = automaton.next_state(cache, state, byte).expect(PATIENT);
            if state.is_match() || state.is_dead() {
                return Some(state.is_match());
            }
        }
        *saved = (!is_last).then_some(state);
        is_last.then(|| automaton.next_eoi_state(cache, state).expect(PATIENT).is_match())
    }
}

/// Turns a pattern into the library's syntax, in which every literal byte is an escape.
struct Speller<'a> {
    rest: &'a [u8],
    out: String,
}

impl<'a> Speller<'a> {
    fn take(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.iter().take(most).take_while(|byte| is_wanted(byte)).count());
        taken
    }

    /// The digits that come next, if there are any. A number that is too large stays so.
    fn number(&mut self, radix: u32, most_digits: usize) -> Option<u32> {
        let digits = self.take_while(most_digits, |&byte| char::from(byte).is_digit(radix)).iter();
        let digits = digits.filter_map(|&byte| char::from(byte).to_digit(radix));
        digits.reduce(|number, digit| number.saturating_mul(radix).saturating_add(digit))
    }

    fn literal(&mut self, byte: u8) {
        _ = write!(self.out, r"\x{byte:02x}");
    }

    fn respell(mut self) -> Outcome<String> {
        let (mut depth, mut has_operand) = (0, false);
        while let Some(byte) = self.take() {
            let had_operand = std::mem::replace(&mut has_operand, true);
            match byte {
                b'*' | b'+' | b'?' | b'{' => {
                    self.out += if had_operand { "" } else { "(?:)" };
                    self.repetition(byte)?;
                }
                b'(' => {
                    depth += usize::from(self.group()?);
                    has_operand = false;
                }
                b')' if depth > 0 => {
                    self.out.push(')');
                    depth -= 1;
                }
                b'|' | b'.' | b'^' | b'$' => {
                    self.out.push(byte.into());
                    has_operand = byte != b'|';
                }
                b'[' => self.class()?,
                b'\\' => self.escape()?,
                _ => self.literal(byte),
            }
        }
        if depth > 0 { Err(invalid("Missing ')'")) } else { Ok(self.out) }
    }

    fn repetition(&mut self, operator: u8) -> Outcome {
        let (least, most) = match operator {
            b'*' => (0, None),
            b'+' => (1, None),
            b'?' => (0, Some(1)),
            _ => self.bounds()?,
        };
        _ = write!(self.out, "{{{least},{}}}", most.map_or(String::new(), |most| most.to_string()));
        // Whether it is lazy makes no difference to whether there is a match.
        if !self.skip("?") && matches!(self.rest, [b'*' | b'+', ..]) {
            return Err(invalid("Invalid use of repetition operators"));
        }
        Ok(())
    }

    fn bounds(&mut self) -> Outcome<(u32, Option<u32>)> {
        if self.rest.is_empty() {
            return Err(invalid("Missing '}'"));
        }
        let least = self.number(10, usize::MAX);
        let has_comma = self.skip(",");
        let most = if has_comma { self.number(10, usize::MAX) } else { least };
        let is_ordered = most.is_none() || least <= most;
        if is_ordered && least.max(most) > Some(MAX_REPEATS) {
            return Err(invalid("Maximum repetition in {} larger than 255"));
        }
        if !is_ordered || least.is_none() && !has_comma || !self.skip("}") {
            return Err(invalid("Invalid contents of {}"));
        }
        Ok((least.unwrap_or(0), most))
    }

    /// What follows a `(`. Returns whether it opens a group, rather than being a comment or some flags.
    fn group(&mut self) -> Outcome<bool> {
        if !self.skip("?") {
            self.out += "(?:";
            return Ok(true);
        }
        let letters = self.take_while(usize::MAX, |letter| b"inrU-".contains(letter));
        if self.skip("#") {
            self.take_while(usize::MAX, |&byte| byte != b')');
        }
        let opens = self.skip(":");
        if !opens && !self.skip(")") {
            return Err(invalid("Invalid regexp"));
        }
        self.out += if opens { "(?:" } else { "" };
        for (at, letter) in letters.iter().enumerate() {
            self.out += match (letter, letters[..at].contains(&b'-')) {
                (b'i', false) => "(?i)",
                (b'i', true) => "(?-i)",
                (b'n', false) => "(?-s)",
                (b'n', true) => "(?s)",
                _ => "",
            };
        }
        Ok(opens)
    }

    fn escape(&mut self) -> Outcome {
        match self.take().ok_or_else(|| invalid("Trailing backslash"))? {
            b'0'..=b'9' => return Err(Error::Said("ERR regular expression backreferences are not supported")),
            letter if b"dDsSwWafnrtB<>".contains(&letter) => self.out.extend(['\\', letter.into()]),
            // Redis counts both ends of a value as edges of a word.
            b'b' => self.out += r"(?:\b|^|$)",
            b'e' => self.literal(0x1b),
            b'x' => {
                let is_braced = self.skip("{");
                let code = self.number(16, if is_braced { usize::MAX } else { 2 }).unwrap_or(0);
                if is_braced && !self.skip("}") {
                    return Err(invalid("Missing '}'"));
                }
                match u8::try_from(code) {
                    Ok(byte) => self.literal(byte),
                    Err(_) => self.out += r"[^\x00-\xff]",
                }
            }
            b'Q' => {
                self.out += "(?:)";
                while !self.skip(r"\E")
                    && let Some(byte) = self.take()
                {
                    self.literal(byte);
                }
            }
            byte => self.literal(byte),
        }
        Ok(())
    }

    /// What follows a `[`. A backslash is an ordinary member, and so is a `]` that comes first.
    fn class(&mut self) -> Outcome {
        let opening = if self.skip("^") { "[^" } else { "[" };
        self.out += opening;
        let whole = self.rest.len();
        loop {
            let is_first = self.rest.len() == whole;
            self.rest = match *self.rest {
                [] => return Err(invalid("Missing ']'")),
                [b']', ref rest @ ..] if !is_first => {
                    self.out.push(']');
                    self.rest = rest;
                    return Ok(());
                }
                [low, b'-', high, ref rest @ ..] if high != b']' => {
                    if low > high {
                        return Err(invalid("Invalid character range"));
                    }
                    _ = write!(self.out, r"\x{low:02x}-\x{high:02x}");
                    rest
                }
                [b'[', b'.' | b'=', ..] => return Err(invalid("Unknown collating element")),
                [b'[', b':', ref rest @ ..] => {
                    let named = |name: &&str| rest.strip_prefix(name.as_bytes())?.strip_prefix(b":]");
                    let found = CLASSES.iter().find_map(|name| Some((name, named(name)?)));
                    let (name, rest) = found.ok_or_else(|| invalid("Unknown character class name"))?;
                    _ = write!(self.out, "[:{name}:]");
                    rest
                }
                [b'-', next, ..] if !is_first && next != b']' => return Err(invalid("Invalid character range")),
                [member, ref rest @ ..] => {
                    self.literal(member);
                    rest
                }
            };
        }
    }
}
