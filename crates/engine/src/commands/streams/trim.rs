//! The options that `XADD` and `XTRIM` share.

use collections::{Draft, Stream, StreamId};
use resp::Args;

use super::deletion::Policy;
use super::ids;
use crate::commands::arguments::{integer, is, or_all};
use crate::error::{Error, Outcome};

/// The most that a rough trim removes without `LIMIT`, as in Redis.
const DEFAULT_LIMIT: usize = 10_000;

#[derive(Clone, Copy)]
enum Threshold {
    Length(usize),
    Id(StreamId),
}

#[derive(Default)]
pub(super) struct Trim {
    threshold: Option<Threshold>,
    is_rough: bool,
    /// Zero is none.
    limit: Option<usize>,
    policy: Option<Policy>,
}

#[inline]
fn not_negative(word: &[u8], error: &'static str) -> Outcome<usize> {
    usize::try_from(integer(word)?).map_err(|_| Error::Said(error))
}

impl Trim {
    /// Reads the option that starts these words, if it is one of trimming. Returns the words that follow.
    #[inline]
    pub fn parse<'a>(&mut self, words: Args<'a>) -> Outcome<Option<Args<'a>>> {
        if let Some(policy) = words.get(0).and_then(Policy::named).filter(|_| self.policy.is_none()) {
            self.policy = Some(policy);
            return Ok(Some(words.skip(1)));
        }
        let (Some(option), Some(value)) = (words.get(0), words.get(1)) else { return Ok(None) };
        if is(option, "LIMIT") {
            self.limit = Some(not_negative(value, "ERR The LIMIT argument must be >= 0.")?);
            return Ok(Some(words.skip(2)));
        }
        let is_length = is(option, "MAXLEN");
        if !is_length && !is(option, "MINID") {
            return Ok(None);
        }
        if self.threshold.is_some() {
            return Err(Error::Said("ERR syntax error, MAXLEN and MINID options at the same time are not compatible"));
        }
        let at = if words.len() > 2 && matches!(value, b"~" | b"=") { 2 } else { 1 };
        self.is_rough = value == b"~";
        self.threshold = Some(match is_length {
            true => Threshold::Length(not_negative(&words[at], "ERR The MAXLEN argument must be >= 0.")?),
            false => Threshold::Id(ids::id(&words[at])?),
        });
        Ok(Some(words.skip(at + 1)))
    }

    /// Refuses options that do not go together. Redis passes on a limit beside the exact threshold that it led to.
    #[inline]
    pub fn check(&self, needs_threshold: bool, is_replaying: bool) -> Outcome {
        Err(Error::Said(match (self.threshold, self.limit) {
            (None, Some(1..)) => "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if needs_threshold => "ERR syntax error, XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !self.is_rough && !is_replaying => {
                "ERR syntax error, LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        }))
    }

    /// Returns how many entries went.
    #[inline]
    pub fn apply(&self, stream: &mut Draft<'_, Stream>) -> usize {
        let mut count = match self.threshold {
            None => return 0,
            Some(Threshold::Length(len)) => stream.len().saturating_sub(len),
            Some(Threshold::Id(id)) => stream.view().rank(id),
        };
        let limit = if self.is_rough { self.limit.map_or(DEFAULT_LIMIT, or_all) } else { usize::MAX };
        match self.policy.unwrap_or_default() {
            Policy::KeepReferences if self.is_rough && count > 0 => count = stream.view().roughly(count, limit),
            Policy::KeepReferences => {}
            // The other policies save nothing by going in whole batches, and Redis's do not either.
            Policy::DropReferences => {
                count = count.min(limit);
                stream.drop_references_to_oldest(count);
            }
            Policy::OnlyAcknowledged => {
                // To reach a length, later entries go in place of those that must stay.
                let among = if let Some(Threshold::Length(_)) = self.threshold { stream.len() } else { count };
                return stream.trim_acknowledged(among, count.min(limit));
            }
        }
        stream.trim(count);
        count
    }
}
