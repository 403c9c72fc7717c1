//! Unions, intersections and differences of sets and of sorted sets.

mod combination;
mod results;
#[cfg(test)]
mod tests;

use collections::{Owned, Set, Sorted};
use resp::{Args, parse_f64, parse_i64};

use self::combination::{Aggregate, Combination, Operation, Recipe};
use self::results::{Count, Members, Ranking};
use super::arguments::{integer, is, key_count, keyword};
use super::derived::{self, Source};
use crate::command::{Categories, Command, Handler, KeySpec, KeyUse, Search, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};

const READ: KeyUse = flags!(KeyUse: RO ACCESS);
const DESTINATION: KeySpec = KeySpec::at(1, flags!(KeyUse: OW UPDATE));

const fn of_sets(name: &'static str, handler: Handler) -> Command {
    Command::new(name, -2, handler)
        .flags(flags!(Flags: READONLY))
        .categories(Categories::SET)
        .keys(const { &[KeySpec::from(1, 1, READ)] })
        .tips(&["nondeterministic_output_order"])
}

const fn storing_set(name: &'static str, handler: Handler) -> Command {
    Command::new(name, -3, handler)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(Categories::SET)
        .keys(const { &[DESTINATION, KeySpec::from(2, 1, READ)] })
}

const fn of_counted(name: &'static str, categories: Categories, handler: Handler) -> Command {
    Command::new(name, -3, handler)
        .flags(flags!(Flags: READONLY))
        .categories(categories)
        .keys(const { &[KeySpec::new(1, Search::Counted, READ)] })
}

const fn storing_sorted(name: &'static str, handler: Handler) -> Command {
    Command::new(name, -4, handler)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(Categories::SORTEDSET)
        .keys(const { &[DESTINATION, KeySpec::new(2, Search::Counted, READ)] })
}

pub(super) const SET_COMMANDS: &[Command] = &[
    of_sets("sinter", |cx, args| reply_set(cx, args, Operation::Intersection))
        .docs("key [key ...]", "Lists the members that all of some sets have."),
    of_sets("sunion", |cx, args| reply_set(cx, args, Operation::Union))
        .docs("key [key ...]", "Lists the members that any of some sets has."),
    of_sets("sdiff", |cx, args| reply_set(cx, args, Operation::Difference))
        .docs("key [key ...]", "Lists the members of the first set that none of the others has."),
    storing_set("sinterstore", |cx, args| store_set(cx, args, Operation::Intersection))
        .docs("destination key [key ...]", "Stores the members that all of some sets have."),
    storing_set("sunionstore", |cx, args| store_set(cx, args, Operation::Union))
        .docs("destination key [key ...]", "Stores the members that any of some sets has."),
    storing_set("sdiffstore", |cx, args| store_set(cx, args, Operation::Difference))
        .docs("destination key [key ...]", "Stores the members of the first set that none of the others has."),
    of_counted("sintercard", Categories::SET, sintercard)
        .docs("numkeys key [key ...] [LIMIT limit]", "Counts the members that all of some sets have."),
];

const WEIGHED_READ: &str =
    "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM|MIN|MAX|COUNT>] [WITHSCORES]";
const WEIGHED_STORE: &str =
    "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM|MIN|MAX|COUNT>]";

pub(super) const SORTED_COMMANDS: &[Command] = &[
    of_counted("zinter", Categories::SORTEDSET, |cx, args| reply_sorted(cx, args, Operation::Intersection))
        .docs(WEIGHED_READ, "Lists the members that all of some sorted sets have, by their combined scores."),
    of_counted("zunion", Categories::SORTEDSET, |cx, args| reply_sorted(cx, args, Operation::Union))
        .docs(WEIGHED_READ, "Lists the members that any of some sorted sets has, by their combined scores."),
    of_counted("zdiff", Categories::SORTEDSET, |cx, args| reply_sorted(cx, args, Operation::Difference)).docs(
        "numkeys key [key ...] [WITHSCORES]",
        "Lists the members of the first sorted set that none of the others has.",
    ),
    storing_sorted("zinterstore", |cx, args| store_sorted(cx, args, Operation::Intersection))
        .docs(WEIGHED_STORE, "Stores the members that all of some sorted sets have, with their combined scores."),
    storing_sorted("zunionstore", |cx, args| store_sorted(cx, args, Operation::Union))
        .docs(WEIGHED_STORE, "Stores the members that any of some sorted sets has, with their combined scores."),
    storing_sorted("zdiffstore", |cx, args| store_sorted(cx, args, Operation::Difference)).docs(
        "destination numkeys key [key ...]",
        "Stores the members of the first sorted set that none of the others has.",
    ),
    of_counted("zintercard", Categories::SORTEDSET, zintercard)
        .docs("numkeys key [key ...] [LIMIT limit]", "Counts the members that all of some sorted sets have."),
];

fn reply_set(cx: &mut Context<'_>, args: Args<'_>, operation: Operation) -> Outcome {
    derived::answer(cx, args.skip(1).iter(), Combination::new(Recipe::of_sets(operation), Members::default()))
}

fn store_set(cx: &mut Context<'_>, args: Args<'_>, operation: Operation) -> Outcome {
    let work = Combination::new(Recipe::of_sets(operation), Owned::<Set>::default());
    derived::store(cx, &args[1], args.skip(2).iter(), work)
}

/// Zero stands for no limit.
fn parse_limit(word: &[u8]) -> Outcome<usize> {
    let limit = parse_i64(word).and_then(|limit| usize::try_from(limit).ok());
    limit.map(|limit| if limit == 0 { usize::MAX } else { limit }).ok_or(Error::Said("ERR LIMIT can't be negative"))
}

fn sintercard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = key_count(&args[1])?;
    if count > args.len() - 2 {
        return Err(Error::Said("ERR Number of keys can't be greater than number of args"));
    }
    let (mut limit, mut words) = (usize::MAX, args.skip(2 + count).iter());
    while let Some(word) = words.next() {
        limit = parse_limit(words.next().filter(|_| is(word, "LIMIT")).ok_or(Error::Syntax)?)?;
    }
    let work = Combination::new(Recipe::of_sets(Operation::Intersection), Count::up_to(limit));
    derived::answer(cx, args.skip(2).iter().take(count), work)
}

/// What a command of sorted sets does with its result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Reply,
    Store,
    Count,
}

struct Request<'a> {
    /// The words from the first source on, and how many of them are sources.
    words: Args<'a>,
    count: usize,
    recipe: Recipe,
    with_scores: bool,
    limit: usize,
}

impl<'a> Request<'a> {
    fn parse(cx: &Context<'_>, args: Args<'a>, operation: Operation, purpose: Purpose) -> Outcome<Request<'a>> {
        let at = if purpose == Purpose::Store { 2 } else { 1 };
        let (count, words) = (integer(&args[at])?.max(0) as usize, args.skip(at + 1));
        if count == 0 {
            let name = args[0].to_ascii_lowercase();
            return Err(Error::quoting(&[b"ERR at least 1 input key is needed for '", &name, b"' command"]));
        }
        if count > words.len() {
            return Err(Error::Syntax);
        }
        let recipe = Recipe { has_scores: true, ..Recipe::of_sets(operation) };
        let mut request = Request { words, count, recipe, with_scores: false, limit: usize::MAX };
        if let Err(error) = request.parse_options(purpose) {
            // A source of the wrong type is told of before a wrong option.
            request.sources().try_for_each(|name| request.recipe.operand(Source::of(cx.keys.find(name))).map(drop))?;
            return Err(error);
        }
        Ok(request)
    }

    fn parse_options(&mut self, purpose: Purpose) -> Outcome {
        use Aggregate::{Count, Max, Min, Sum};
        let weighs = self.recipe.operation != Operation::Difference && purpose != Purpose::Count;
        let mut words = self.words.skip(self.count).iter();
        while let Some(word) = words.next() {
            if weighs && is(word, "WEIGHTS") && words.len() >= self.count {
                let weights: Option<_> = words.by_ref().take(self.count).map(parse_f64).collect();
                self.recipe.weights = weights.ok_or(Error::Said("ERR weight value is not a float"))?;
            } else if weighs && is(word, "AGGREGATE") {
                let named = |word| keyword(word, &[("SUM", Sum), ("MIN", Min), ("MAX", Max), ("COUNT", Count)]);
                self.recipe.aggregate = words.next().and_then(named).ok_or(Error::Syntax)?;
            } else if purpose == Purpose::Reply && is(word, "WITHSCORES") {
                self.with_scores = true;
            } else if purpose == Purpose::Count && is(word, "LIMIT") {
                self.limit = parse_limit(words.next().ok_or(Error::Syntax)?)?;
            } else {
                return Err(Error::Syntax);
            }
        }
        Ok(())
    }

    fn sources(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        self.words.iter().take(self.count)
    }
}

fn reply_sorted(cx: &mut Context<'_>, args: Args<'_>, operation: Operation) -> Outcome {
    let request = Request::parse(cx, args, operation, Purpose::Reply)?;
    derived::answer(cx, request.sources(), Combination::new(request.recipe, Ranking::new(request.with_scores)))
}

fn store_sorted(cx: &mut Context<'_>, args: Args<'_>, operation: Operation) -> Outcome {
    let request = Request::parse(cx, args, operation, Purpose::Store)?;
    derived::store(cx, &args[1], request.sources(), Combination::new(request.recipe, Owned::<Sorted>::default()))
}

fn zintercard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let request = Request::parse(cx, args, Operation::Intersection, Purpose::Count)?;
    derived::answer(cx, request.sources(), Combination::new(request.recipe, Count::up_to(request.limit)))
}
