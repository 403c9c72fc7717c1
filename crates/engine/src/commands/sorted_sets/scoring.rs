//! Giving members their scores.

use collections::{Draft, Sorted};
use resp::Args;

use super::reply_score;
use crate::commands::arguments::{float, is};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

/// Which members may be given a score, and which of them the reply counts.
#[derive(Clone, Copy, Default)]
pub(in crate::commands) struct Conditions {
    pub only_new: bool,
    pub only_old: bool,
    only_greater: bool,
    only_less: bool,
    counts_changed: bool,
}

impl Conditions {
    /// Takes in `NX`, `XX` or `CH`. Returns whether the word is one of those.
    #[inline]
    pub fn accept(&mut self, word: &[u8]) -> bool {
        let flag = match word {
            _ if is(word, "NX") => &mut self.only_new,
            _ if is(word, "XX") => &mut self.only_old,
            _ if is(word, "CH") => &mut self.counts_changed,
            _ => return false,
        };
        *flag = true;
        true
    }

    #[inline(always)]
    fn allow(self, old: Option<f64>, new: f64) -> bool {
        let Some(old) = old else { return !self.only_old };
        !(self.only_new || self.only_greater && new <= old || self.only_less && new >= old)
    }

    /// Gives a member a score if that is allowed. Returns whether the reply counts it.
    #[inline(always)]
    pub fn add(self, set: &mut Draft<'_, Sorted>, member: &[u8], score: f64) -> bool {
        let before = set.changes();
        let old = set.update(member, |old| self.allow(old, score).then_some(score));
        set.changes() > before && (old.is_none() || self.counts_changed)
    }
}

/// `ZINCRBY` is the same with `INCR` implied.
#[inline(always)]
pub(super) fn zadd(cx: &mut Context<'_>, args: Args<'_>, mut increments: bool) -> Outcome {
    let (mut conditions, mut pairs) = (Conditions::default(), args.skip(2));
    // A score seldom starts with a letter.
    while let Some(word) = pairs.get(0).filter(|word| word.first().is_some_and(u8::is_ascii_alphabetic)) {
        match word {
            _ if is(word, "GT") => conditions.only_greater = true,
            _ if is(word, "LT") => conditions.only_less = true,
            _ if is(word, "INCR") => increments = true,
            _ if conditions.accept(word) => {}
            _ => break,
        }
        pairs = pairs.skip(1);
    }
    if pairs.is_empty() || pairs.len() % 2 == 1 {
        return Err(Error::Syntax);
    }
    let Conditions { only_new, only_old, only_greater, only_less, .. } = conditions;
    if only_new && only_old {
        return Err(Error::Said("ERR XX and NX options at the same time are not compatible"));
    }
    if only_new && (only_greater || only_less) || only_greater && only_less {
        return Err(Error::Said("ERR GT, LT, and/or NX options at the same time are not compatible"));
    }
    if increments && pairs.len() > 2 {
        return Err(Error::Said("ERR INCR option supports a single increment-element pair"));
    }
    let mut score = float(&pairs[0])?;
    if increments {
        return increment(cx, &args[1], &pairs[1], score, conditions);
    }
    // The other scores are read twice, which spares a list of them.
    (2..pairs.len()).step_by(2).try_for_each(|at| float(&pairs[at]).map(drop))?;
    let count = cx.keys.change_as::<Sorted, _>(Event::Zadd, &args[1], |set| {
        let mut count = 0;
        loop {
            count += usize::from(conditions.add(set, &pairs[1], score));
            pairs = pairs.skip(2);
            let Some(next) = pairs.get(0) else { return Ok(count) };
            score = float(next)?;
        }
    })?;
    cx.reply.count(count);
    Ok(())
}

fn increment(cx: &mut Context<'_>, key: &[u8], member: &[u8], by: f64, conditions: Conditions) -> Outcome {
    let mut sum = None;
    cx.keys.change_as::<Sorted, _>(Event::Zincr, key, |set| {
        Ok(set.update(member, |old| {
            sum = Some(old.map_or(by, |old| old + by)).filter(|&sum| conditions.allow(old, sum));
            sum.filter(|sum| !sum.is_nan())
        }))
    })?;
    if sum.is_some_and(f64::is_nan) {
        return Err(Error::Said("ERR resulting score is not a number (NaN)"));
    }
    reply_score(cx.reply, sum);
    Ok(())
}
