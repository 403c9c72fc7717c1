//! Storing some of a sorted set's members under another key.

use std::mem;
use std::ops::Range;

use collections::{Cell, End, Owned, Sorted, View};
use pages::Arena;
use resp::{Args, Reply};

use super::ranges::Query;
use crate::commands::derived::{self, Derivation, Effort, Product, Sources};
use crate::context::{Context, Step};
use crate::error::Outcome;
use crate::events::Event;
use crate::keyspace::Keyspace;

/// The bytes of members that are copied in a step.
const STEP_BYTES: usize = 8 * 1024;
/// Those that are copied with no job.
const BRIEF_BYTES: usize = 4 * STEP_BYTES;
/// What a member counts for beyond its own bytes, which bounds their number too.
const MEMBER_OVERHEAD: usize = 64;
/// A range is cut out of a duplicate if it is at least one in so many members. That takes constant time, but leaves the
/// background as much work as was cut off.
const CUT_SHARE: usize = 8;

/// A sorted set that is being built from the members of another.
#[derive(Default)]
pub(in crate::commands) struct Copies(Owned<Sorted>);

impl Copies {
    /// What it takes to copy the members of some ranks.
    pub fn effort(source: View<'_, Sorted>, ranks: &[Range<usize>]) -> Effort {
        let mut members = ranks.iter().flat_map(|ranks| source.items(ranks.clone(), End::Front));
        let spare =
            members.try_fold(BRIEF_BYTES, |spare, (member, _)| spare.checked_sub(member.len() + MEMBER_OVERHEAD));
        if spare.is_some() { Effort::Brief } else { Effort::Long }
    }

    /// Takes a step's worth of members.
    pub fn add_some<'a>(&mut self, arena: &Arena, members: impl Iterator<Item = (Cell<'a>, f64)>) -> Step {
        let (mut set, mut bytes) = (self.0.draft(arena), 0);
        for (member, score) in members {
            set.insert(&member, score);
            bytes += member.len() + MEMBER_OVERHEAD;
            if bytes >= STEP_BYTES {
                return Step::More;
            }
        }
        Step::Done
    }

    pub fn size(&self) -> usize {
        self.0.view().size()
    }

    /// Replies with the number of members.
    pub fn store(&mut self, keys: &mut Keyspace, event: Event, destination: &[u8], reply: &mut Reply) -> Outcome {
        derived::store_collection(keys, event, destination, mem::take(&mut self.0), reply)
    }
}

pub(super) fn zrangestore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (destination, name, query) = (&args[1], &args[2], Query::parse(args.skip(3), None, true)?);
    let source = cx.keys.find_view::<Sorted>(name).unwrap_or_default();
    let ranks = query.ranks(source);
    let is_small =
        ranks.len() < source.len() / CUT_SHARE || Copies::effort(source, std::slice::from_ref(&ranks)) == Effort::Brief;
    // A duplicate that has been cut comes to share no page with its source, as the background tidies it.
    let growth = if ranks.len() == source.len() { 0 } else { source.size() };
    if is_small || cx.keys.reserve_arguments(growth).is_err() {
        let work = Extract { query: query.into_owned(), ranks, copies: Copies::default() };
        return derived::store(cx, destination, [name].into_iter(), work);
    }
    let mut result = cx.keys.view::<Sorted>(name)?.duplicate();
    let mut set = result.draft(&cx.keys.arena);
    set.remove_ranks(ranks.end..set.len());
    set.remove_ranks(0..ranks.start);
    Copies(result).store(cx.keys, Event::Zrangestore, destination, cx.reply)
}

/// The copying of a range.
struct Extract {
    query: Query<Box<[u8]>>,
    /// Those that are still to be copied.
    ranks: Range<usize>,
    copies: Copies,
}

impl Derivation for Extract {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        let source = sources.get(0).view()?;
        (self.ranks, self.copies) = (self.query.ranks(source), Copies::default());
        Ok(Copies::effort(source, std::slice::from_ref(&self.ranks)))
    }

    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step> {
        let members = sources.get(0).view::<Sorted>()?.items(self.ranks.clone(), End::Front);
        Ok(self.copies.add_some(arena, members.inspect(|_| self.ranks.start += 1)))
    }
}

impl Product for Extract {
    fn least_size(&self) -> usize {
        self.copies.size()
    }
    fn store(&mut self, keys: &mut Keyspace, destination: &[u8], reply: &mut Reply) -> Outcome {
        self.copies.store(keys, Event::Zrangestore, destination, reply)
    }
}
