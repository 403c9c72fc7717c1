//! What a sort is asked to do.

use std::ops::Range;

use collections::Hash;
use pages::Text;
use resp::Args;

use crate::commands::arguments::{integer, is};
use crate::error::{Error, Outcome, excerpt};
use crate::keyspace::Keyspace;

/// A key's name with a gap for an element, and perhaps a field of that key.
pub(super) struct Template {
    text: Box<[u8]>,
    star: usize,
    /// Where `->` stands, or else the length.
    arrow: usize,
}

impl Template {
    pub fn fill(&self, element: &[u8], name: &mut Vec<u8>) {
        name.clear();
        [&self.text[..self.star], element, &self.text[self.star + 1..self.arrow]]
            .into_iter()
            .for_each(|it| name.extend(it));
    }

    /// The value that it leads to in a key whose shard is locked. A key of the wrong type has none.
    pub fn read<'a>(&self, keys: &'a mut Keyspace, name: &[u8]) -> Option<Text<'a>> {
        let (now, (entry, inflater)) = (keys.horizon.0, keys.read_fully(name)?);
        let Some(field) = self.text.get(self.arrow + 2..) else { return entry.string(inflater) };
        let hash = entry.collection()?.view::<Hash>()?;
        Some(hash.get(field).filter(|_| hash.deadline(field).is_none_or(|deadline| deadline >= now))?.text())
    }
}

/// What a pattern makes of an element.
pub(super) enum Pattern {
    Itself,
    Nothing,
    Key(Template),
}

impl Pattern {
    /// As in Redis, marks after a NUL mean nothing.
    fn parse(text: &[u8]) -> Pattern {
        let marked = excerpt(text, usize::MAX);
        let Some(star) = marked.iter().position(|&byte| byte == b'*') else {
            return if marked == b"#" { Pattern::Itself } else { Pattern::Nothing };
        };
        let arrow = marked[star..].windows(3).position(|it| it.starts_with(b"->"));
        Pattern::Key(Template { text: text.into(), star, arrow: arrow.map_or(text.len(), |arrow| star + arrow) })
    }
}

pub(super) struct Options {
    /// What elements are sorted by. Nothing leaves them as they lie.
    pub by: Pattern,
    pub gets: Vec<Pattern>,
    pub descending: bool,
    pub alpha: bool,
    offset: usize,
    count: usize,
}

impl Options {
    /// Returns the destination too.
    pub fn parse(words: Args<'_>, may_store: bool) -> Outcome<(Options, Option<&[u8]>)> {
        let mut options = Options {
            by: Pattern::Itself,
            gets: Vec::new(),
            descending: false,
            alpha: false,
            offset: 0,
            count: usize::MAX,
        };
        let (mut words, mut destination) = (words.iter(), None);
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or(Error::Syntax);
            if is(word, "ASC") || is(word, "DESC") {
                options.descending = is(word, "DESC");
            } else if is(word, "ALPHA") {
                options.alpha = true;
            } else if is(word, "LIMIT") {
                let (offset, count) = (value()?, value()?);
                options.offset = integer(offset)?.max(0) as usize;
                options.count = usize::try_from(integer(count)?).unwrap_or(usize::MAX);
            } else if is(word, "STORE") && may_store {
                destination = Some(value()?);
            } else if is(word, "BY") {
                // One pattern that names no key turns sorting off for good.
                options.by = match (Pattern::parse(value()?), &options.by) {
                    (by @ Pattern::Key(_), Pattern::Itself | Pattern::Key(_)) => by,
                    _ => Pattern::Nothing,
                };
            } else if is(word, "GET") {
                options.gets.push(Pattern::parse(value()?));
            } else {
                return Err(Error::Syntax);
            }
        }
        Ok((options, destination))
    }

    pub fn names_keys(&self) -> bool {
        self.gets.iter().chain([&self.by]).any(|pattern| matches!(pattern, Pattern::Key(_)))
    }

    /// The places in the order that are wanted, among `len`.
    pub fn window(&self, len: usize) -> Range<usize> {
        self.offset.min(len)..self.offset.saturating_add(self.count).min(len)
    }
}
