//! Telling from a command's words what it will look for in a collection.

use collections::Target;
use resp::Args;

use crate::command::Aim;

/// No score that is worth reading ahead is longer.
const MAX_SCORE: usize = 32;

fn score(word: &[u8]) -> Option<f64> {
    Some(word.strip_prefix(b"(").unwrap_or(word)).filter(|word| word.len() < MAX_SCORE).and_then(resp::parse_f64)
}

#[inline(always)]
fn index(word: &[u8]) -> Option<Target<'static>> {
    str::from_utf8(word).ok()?.parse().ok().map(Target::Index)
}

impl Aim {
    #[inline(always)]
    pub(super) fn is_at_an_end(self) -> bool {
        matches!(self, Aim::Outermost(_) | Aim::Beyond(_))
    }

    /// Shows each target to `add`, until that has had enough.
    #[inline(always)]
    pub(super) fn targets<'a>(self, args: Args<'a>, mut add: impl FnMut(Target<'a>) -> Option<()>) -> Option<()> {
        match self {
            Aim::Names(first, step) => {
                args.skip(first.into()).iter().step_by(step.into()).try_for_each(|name| add(Target::Name(name)))
            }
            Aim::LastName => add(Target::Name(args.get(args.len() - 1)?)),
            Aim::Placed(first, step) => {
                args.skip(first.into()).iter().step_by(step.into()).try_for_each(|name| add(Target::Placed(name)))
            }
            Aim::Deadlines(first) => args.skip(first.into()).iter().try_for_each(|name| add(Target::Deadline(name))),
            Aim::LastDeadline => add(Target::PlacedDeadline(args.get(args.len() - 1)?)),
            // Options come first, so the pairs are counted from the end.
            Aim::Scored => (3..args.len()).rev().step_by(2).try_for_each(|at| {
                let score = score(args.get(at - 1)?)?;
                add(Target::Placed(args.get(at)?))?;
                add(Target::Insertion(score))
            }),
            Aim::Score(at) => add(Target::Score(score(args.get(at.into())?)?)),
            Aim::Outermost(end) => add(Target::Outermost(end)),
            Aim::Beyond(end) => add(Target::Beyond(end)),
            Aim::Indexes(0) => add(index(args.get(2)?)?),
            Aim::Indexes(step) => args.skip(2).iter().step_by(step.into()).try_for_each(|word| add(index(word)?)),
        }
    }
}
