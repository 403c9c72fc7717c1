//! Matching by backtracking, straight from the pattern's text. As in Redis, a flaw in a pattern is an error only once
//! matching has got that far.

use std::ops::Range;

use super::class::Class;
use crate::fault::{Fault, Outcome};
use crate::lua::Context;

const MAX_CAPTURES: usize = 32;
/// So many of the matcher's steps count as one step of a native function.
const STEPS_PER_WORK: usize = 16;
/// Steps are reported in batches of this many.
const BATCH: usize = 1024;

/// Lua's strings are shorter than 2^31 bytes.
#[derive(Clone, Copy)]
enum Mark {
    Open(u32),
    Closed(u32, u32),
    Position(u32),
}

pub(super) enum Capture<'a> {
    Text(&'a [u8]),
    /// Counted from 1.
    Position(usize),
}

pub(super) struct Matcher<'a> {
    context: &'a Context,
    text: &'a [u8],
    pattern: &'a [u8],
    is_anchored: bool,
    marks: [Mark; MAX_CAPTURES],
    captures: usize,
    steps: usize,
}

impl<'a> Matcher<'a> {
    /// As in Redis, a pattern ends at a zero byte. To `gmatch` a leading `^` is an ordinary byte.
    #[inline]
    pub fn new(context: &'a Context, text: &'a [u8], pattern: &'a [u8], may_anchor: bool) -> Matcher<'a> {
        let is_anchored = may_anchor && pattern.starts_with(b"^");
        let pattern = crate::api::until_nul(&pattern[usize::from(is_anchored)..]);
        Matcher { context, text, pattern, is_anchored, marks: [Mark::Open(0); MAX_CAPTURES], captures: 0, steps: 0 }
    }

    pub fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    /// The first match that starts at `from` or later.
    pub fn search(&mut self, mut from: usize) -> Outcome<Option<Range<usize>>> {
        self.captures = 0;
        let first = if self.is_anchored { None } else { leading_class(self.pattern) };
        while from <= self.text.len() {
            if let Some((class, is_all)) = first {
                from = self.end_of_run(from, class, false)?;
                if from == self.text.len() {
                    break;
                }
                if is_all {
                    return Ok(Some(from..self.end_of_run(from + 1, class, true)?));
                }
            }
            self.captures = 0;
            match self.attempt(from, self.pattern)? {
                None if !self.is_anchored => from += 1,
                end => return Ok(end.map(|end| from..end)),
            }
        }
        Ok(None)
    }

    /// How many captures the last match made.
    pub fn captures(&self) -> usize {
        self.captures
    }

    /// The whole match stands in for the first capture of a pattern that has none.
    pub fn capture(&self, index: usize, whole: &Range<usize>) -> Outcome<Capture<'a>> {
        match self.marks[..self.captures].get(index) {
            Some(&Mark::Closed(start, end)) => Ok(Capture::Text(&self.text[start as usize..end as usize])),
            Some(&Mark::Position(at)) => Ok(Capture::Position(at as usize + 1)),
            Some(Mark::Open(_)) => Err(Fault::message("unfinished capture")),
            None if index == 0 => Ok(Capture::Text(&self.text[whole.clone()])),
            None => Err(invalid_index()),
        }
    }

    #[inline]
    pub fn spend(&mut self, steps: usize) -> Outcome {
        self.steps += steps;
        if self.steps < BATCH { Ok(()) } else { self.context.work(std::mem::take(&mut self.steps) / STEPS_PER_WORK) }
    }

    /// Where `pattern` ends if it matches at `at`. A failure leaves the captures for the caller to restore.
    fn attempt(&mut self, mut at: usize, mut pattern: &'a [u8]) -> Outcome<Option<usize>> {
        loop {
            self.spend(1)?;
            let (end, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => (self.open(Mark::Position(at as u32)).map(|()| Some(at))?, rest),
                [b'(', rest @ ..] => (self.open(Mark::Open(at as u32)).map(|()| Some(at))?, rest),
                [b')', rest @ ..] => return self.close(at, rest),
                [b'%', b'b', opener, closer, rest @ ..] => (self.balanced(at, *opener, *closer)?, rest),
                [b'%', b'b', ..] => return Err(Fault::message("unbalanced pattern")),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(at, *digit)?, rest),
                _ => {
                    let (class, rest) = Class::split(pattern)?;
                    self.steps += class.cost();
                    let fits = self.text.get(at).is_some_and(|&byte| class.contains(byte));
                    match rest {
                        [b'*' | b'-' | b'?', rest @ ..] if !fits => (Some(at), rest),
                        _ if !fits => return Ok(None),
                        [b'*', rest @ ..] => return self.longest(at, class, rest),
                        [b'+', rest @ ..] => return self.longest(at + 1, class, rest),
                        [b'-', rest @ ..] => return self.shortest(at, class, rest),
                        [b'?', rest @ ..] => match self.branch(at + 1, rest)? {
                            None => (Some(at), rest),
                            end => return Ok(end),
                        },
                        _ => (Some(at + 1), rest),
                    }
                }
            };
            let Some(end) = end else { return Ok(None) };
            (at, pattern) = (end, rest);
        }
    }

    /// An attempt after whose failure another can be made.
    #[inline]
    fn branch(&mut self, at: usize, pattern: &'a [u8]) -> Outcome<Option<usize>> {
        self.context.check_depth().map_err(|_| Fault::message("pattern too complex"))?;
        let captures = self.captures;
        let end = self.attempt(at, pattern)?;
        if end.is_none() {
            self.captures = captures;
        }
        Ok(end)
    }

    /// Where the bytes end that are all inside the class, or all outside it.
    #[inline(always)]
    fn end_of_run(&mut self, mut at: usize, class: Class<'_>, is_inside: bool) -> Outcome<usize> {
        // A set may be long too, so the run is measured a part at a time.
        let part = if class.cost() > BATCH { 1 } else { BATCH };
        loop {
            let run = class.run_in(&self.text[at..self.text.len().min(at + part)], is_inside);
            self.spend((run + 1) * class.cost())?;
            at += run;
            if run < part {
                return Ok(at);
            }
        }
    }

    fn longest(&mut self, start: usize, class: Class<'_>, rest: &'a [u8]) -> Outcome<Option<usize>> {
        let end = self.end_of_run(start, class, true)?;
        if rest.is_empty() {
            return Ok(Some(end));
        }
        let next = self.required_byte(rest);
        for at in (start..end + 1).rev() {
            if let found @ Some(_) = self.branch_if(next, at, rest)? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, mut at: usize, class: Class<'_>, rest: &'a [u8]) -> Outcome<Option<usize>> {
        let next = self.required_byte(rest);
        loop {
            let found = self.branch_if(next, at, rest)?;
            if found.is_some() || !self.text.get(at).is_some_and(|&byte| class.contains(byte)) {
                return Ok(found);
            }
            self.spend(class.cost())?;
            at += 1;
        }
    }

    #[inline]
    fn branch_if(&mut self, next: Option<u8>, at: usize, pattern: &'a [u8]) -> Outcome<Option<usize>> {
        if next.is_none() || next.as_ref() == self.text.get(at) { self.branch(at, pattern) } else { Ok(None) }
    }

    /// The byte that any match of `pattern` starts with, if that is plain to see.
    #[inline]
    fn required_byte(&self, pattern: &[u8]) -> Option<u8> {
        let pattern = match pattern {
            [b'(', rest @ ..] if self.captures < MAX_CAPTURES => rest,
            [b')', rest @ ..] if self.innermost_open().is_some() => rest,
            _ => pattern,
        };
        let (byte, rest) = match pattern {
            [b'%', byte, rest @ ..] if !byte.is_ascii_alphanumeric() => (*byte, rest),
            [] | [b'%' | b'(' | b')' | b'[' | b'.' | b'$', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        (!matches!(rest, [b'*' | b'-' | b'?', ..])).then_some(byte)
    }

    #[inline]
    fn open(&mut self, mark: Mark) -> Outcome {
        *self.marks.get_mut(self.captures).ok_or_else(|| Fault::message("too many captures"))? = mark;
        self.captures += 1;
        Ok(())
    }

    /// Its index, and where it starts.
    #[inline]
    fn innermost_open(&self) -> Option<(usize, u32)> {
        let start_of = |index| if let Mark::Open(start) = self.marks[index] { Some((index, start)) } else { None };
        (0..self.captures).rev().find_map(start_of)
    }

    fn close(&mut self, at: usize, rest: &'a [u8]) -> Outcome<Option<usize>> {
        let (index, start) = self.innermost_open().ok_or_else(|| Fault::message("invalid pattern capture"))?;
        self.marks[index] = Mark::Closed(start, at as u32);
        let end = self.attempt(at, rest)?;
        if end.is_none() {
            self.marks[index] = Mark::Open(start);
        }
        Ok(end)
    }

    fn balanced(&mut self, at: usize, opener: u8, closer: u8) -> Outcome<Option<usize>> {
        let Some(inner) = self.text[at..].strip_prefix(&[opener]) else { return Ok(None) };
        let mut depth = 1_usize;
        let len = inner.iter().position(|&byte| {
            depth = if byte == closer { depth - 1 } else { depth + usize::from(byte == opener) };
            depth == 0
        });
        self.spend(len.unwrap_or(inner.len()))?;
        Ok(len.map(|len| at + len + 2))
    }

    /// Beyond either end of the text lies a zero byte.
    fn frontier(&mut self, at: usize, pattern: &'a [u8]) -> Outcome<(Option<usize>, &'a [u8])> {
        if !pattern.starts_with(b"[") {
            return Err(Fault::message("missing '[' after '%f' in pattern"));
        }
        let (set, rest) = Class::split(pattern)?;
        self.spend(set.cost())?;
        let is_member = |at: usize| set.contains(self.text.get(at).copied().unwrap_or(0));
        Ok(((is_member(at) && !is_member(at.wrapping_sub(1))).then_some(at), rest))
    }

    fn repeated(&mut self, at: usize, digit: u8) -> Outcome<Option<usize>> {
        let earlier = match self.marks[..self.captures].get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Mark::Closed(start, end)) => &self.text[start as usize..end as usize],
            Some(Mark::Position(_)) => return Ok(None),
            Some(Mark::Open(_)) | None => return Err(invalid_index()),
        };
        self.spend(earlier.len())?;
        Ok(self.text[at..].starts_with(earlier).then_some(at + earlier.len()))
    }
}

/// The class that any match of `pattern` starts with, if that is plain to see, and whether the pattern is only a run
/// of that class.
#[inline(always)]
fn leading_class(pattern: &[u8]) -> Option<(Class<'_>, bool)> {
    let inner = pattern.strip_prefix(b"(").unwrap_or(pattern);
    if matches!(inner, [] | [b'(' | b')' | b'$', ..] | [b'%', b'b' | b'f' | b'0'..=b'9', ..]) {
        return None;
    }
    match Class::split(inner).ok()? {
        (_, [b'*' | b'-' | b'?', ..]) => None,
        (class, rest) => Some((class, rest == b"+" && inner.len() == pattern.len())),
    }
}

fn invalid_index() -> Fault {
    Fault::message("invalid capture index")
}
