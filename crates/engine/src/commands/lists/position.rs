//! `LPOS`. A long list is searched in steps, on a frozen version.

use std::mem;
use std::ops::Range;

use collections::{End, List, Owned, View};
use resp::{Args, Later, Reply};

use super::directed;
use crate::commands::arguments::{is, or_all};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};

/// Short elements that are compared in one step. A long one counts as several.
const COMPARED: usize = 4096;
const BYTES_PER_COMPARISON: usize = 64;

struct Search {
    from: End,
    unseen: Range<usize>,
    /// Matches that are still to be passed over.
    skipped: usize,
    /// `COUNT`, where there is one.
    most: Option<usize>,
    found: Vec<usize>,
}

impl Search {
    /// Looks at some more elements. Returns whether that was all, and it has replied.
    fn advance(&mut self, list: View<'_, List>, element: &[u8], reply: &mut Reply) -> bool {
        let allowance = (COMPARED / (1 + element.len() / BYTES_PER_COMPARISON)).max(1);
        for candidate in list.items(self.unseen.clone(), self.from).take(allowance) {
            let rank = if self.from == End::Front { self.unseen.next() } else { self.unseen.next_back() };
            let Some(rank) = rank.filter(|_| *candidate == *element) else { continue };
            if self.skipped > 0 {
                self.skipped -= 1;
                continue;
            }
            let Some(most) = self.most else {
                reply.count(rank);
                return true;
            };
            self.found.push(rank);
            if self.found.len() == most {
                self.unseen = 0..0;
                break;
            }
        }
        if !self.unseen.is_empty() {
            return false;
        }
        if self.most.is_none() {
            reply.null();
            return true;
        }
        reply.array(self.found.len());
        let mut ranks = Ranks(mem::take(&mut self.found).into_iter());
        if ranks.write(reply) {
            reply.later(ranks);
        }
        true
    }
}

struct Ranks(std::vec::IntoIter<usize>);

impl Later for Ranks {
    fn write(&mut self, reply: &mut Reply) -> bool {
        while reply.len() < reply.part()
            && let Some(rank) = self.0.next()
        {
            reply.count(rank);
        }
        self.0.len() > 0
    }

    fn kept(&self) -> usize {
        0
    }

    fn memory(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

struct LongSearch {
    search: Search,
    list: Owned<List>,
    element: Vec<u8>,
}

impl Job for LongSearch {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if self.search.advance(self.list.view(), &self.element, cx.reply) { Step::Done } else { Step::More }
    }

    fn memory(&self) -> usize {
        self.element.len() + self.search.found.capacity() * size_of::<usize>()
    }

    fn kept(&self) -> usize {
        self.list.kept()
    }
}

/// A limit, of which zero means none.
fn limit(word: &[u8], complaint: &'static str) -> Outcome<usize> {
    match resp::parse_i64(word) {
        Some(limit @ 0..) => Ok(or_all(limit as usize)),
        _ => Err(Error::Said(complaint)),
    }
}

pub(super) fn lpos(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut from, mut nth, mut most, mut reach) = (End::Front, 1, None, usize::MAX);
    let mut words = args.skip(3).iter();
    while let Some(option) = words.next() {
        match words.next() {
            Some(value) if is(option, "rank") => (from, nth) = directed(value)?,
            Some(value) if is(option, "count") => most = Some(limit(value, "ERR COUNT can't be negative")?),
            Some(value) if is(option, "maxlen") => reach = limit(value, "ERR MAXLEN can't be negative")?,
            _ => return Err(Error::Syntax),
        }
        if nth == 0 {
            return Err(Error::Said(
                "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative \
                 to start from the end of the list",
            ));
        }
    }
    let (list, element) = (cx.keys.view::<List>(&args[1])?, &args[2]);
    let (len, reach) = (list.len(), reach.min(list.len()));
    let unseen = if from == End::Front { 0..reach } else { len - reach..len };
    let mut search = Search { from, unseen, skipped: nth - 1, most, found: Vec::new() };
    if !search.advance(list, element, cx.reply) {
        let list = list.freeze();
        cx.defer(LongSearch { search, list, element: element.to_vec() });
    }
    Ok(())
}
