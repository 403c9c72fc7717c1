//! `SORT` and `SORT_RO`.
//!
//! A sort whose patterns name other keys starts with every shard locked. If it is long and stores nothing, it lets go of
//! them, and reads each of those keys when it comes to it.

mod options;
mod sorting;
#[cfg(test)]
mod tests;

use collections::Collection;
use resp::Args;

use self::options::Options;
use self::sorting::{Lookup, Sorting};
use super::derived::{self, Effort, Source, or_fail};
use crate::command::{Categories, Command, KeySpec, Search, flags};
use crate::context::{Context, Job, Step};
use crate::error::Outcome;

const SOURCE: KeySpec = KeySpec::at(1, flags!(KeyUse: RO ACCESS));
const PATTERNS: KeySpec = KeySpec::new(2, Search::Patterns, flags!(KeyUse: RO ACCESS));
const CATEGORIES: Categories = flags!(Categories: SET SORTEDSET LIST DANGEROUS);

pub(super) const COMMANDS: &[Command] = &[
    Command::new("sort", -2, |cx, args| sort(cx, args, true))
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(CATEGORIES)
        .keys(&[SOURCE, PATTERNS, KeySpec::new(2, Search::SortStore, flags!(KeyUse: OW UPDATE))])
        .docs(
            "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA] [STORE destination]",
            "Sorts the elements of a list, set or sorted set, and lists or stores them.",
        ),
    Command::new("sort_ro", -2, |cx, args| sort(cx, args, false))
        .flags(flags!(Flags: READONLY))
        .categories(CATEGORIES)
        .keys(&[SOURCE, PATTERNS])
        .docs(
            "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA]",
            "Sorts the elements of a list, set or sorted set, and lists them.",
        ),
];

fn sort(cx: &mut Context<'_>, args: Args<'_>, may_store: bool) -> Outcome {
    let (options, destination) = Options::parse(args.skip(2), may_store)?;
    let (names_keys, source) = (options.names_keys(), std::iter::once(&args[1]));
    let mut sorting = Sorting::new(options, destination.is_some(), cx.keys.limits.spare);
    sorting.orders_sets |= cx.session.is_in_script;
    match destination {
        None if !names_keys => return derived::answer(cx, source, sorting),
        Some(destination) if !names_keys => return derived::store(cx, destination, source, sorting),
        _ => {}
    }
    // The order of equal weights is each server's own.
    cx.keys.books.quill.spell_out();
    let source = Source::of(cx.keys.read(&args[1]));
    let effort = sorting.start(source)?;
    let frozen = if let Source::Collection(contents) = source { Some(contents.freeze()) } else { None };
    let mut work = Patterned { frozen, sorting };
    if effort == Effort::Long && destination.is_none() {
        cx.defer(work);
        return Ok(());
    }
    while work.advance(cx, true)? != Step::Done {
        if destination.is_some() {
            cx.keys.admit_overdraft()?;
        }
    }
    match destination {
        Some(destination) => derived::Product::store(&mut work.sorting, cx.keys, destination, cx.reply)?,
        None => work.sorting.send(cx.reply),
    }
    Ok(())
}

/// A sort that reads other keys.
struct Patterned {
    frozen: Option<Collection>,
    sorting: Sorting,
}

impl Patterned {
    fn advance(&mut self, cx: &mut Context<'_>, holds_all: bool) -> Outcome<Step> {
        let source = self.frozen.as_ref().map_or(Source::Missing, |frozen| Source::Collection(frozen.contents()));
        let arena = cx.keys.arena.clone();
        self.sorting.advance(source, &arena, &mut Lookup::among(cx.keys, holds_all))
    }
}

impl Job for Patterned {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let outcome = self.advance(cx, false);
        if outcome == Ok(Step::Done) {
            self.sorting.send(cx.reply);
        }
        or_fail(cx, outcome)
    }

    fn memory(&self) -> usize {
        derived::Derivation::memory(&self.sorting)
    }

    fn kept(&self) -> usize {
        self.sorting.shared() + if let Some(Collection::Paged(paged)) = &self.frozen { paged.kept() } else { 0 }
    }
}
