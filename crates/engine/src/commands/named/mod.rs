//! What hashes, sets and sorted sets do alike, as their items have names.

pub(super) mod random;
pub(super) mod scan;
pub(super) mod shuffle;

use collections::{Hash, Set, Sorted, Type, View};
use pages::Text;
use resp::{DoubleText, Reply};

use super::items::reply_bulk;
use crate::command::{Categories, Command, Handler, KeySpec, flags, tips};

pub(super) trait Named: Type {
    /// The option that asks for values as well as names, if there are any.
    const WITH_VALUES: Option<&str>;

    fn name<'a>(item: &'a Self::Item<'_>) -> Text<'a>;

    fn reply_value(reply: &mut Reply, item: &Self::Item<'_>);

    /// A page of a scan has only strings, in either protocol.
    fn reply_value_as_text(reply: &mut Reply, item: &Self::Item<'_>) {
        Self::reply_value(reply, item);
    }

    fn scan<'a>(view: View<'a, Self>, cursor: u64, count: usize, visit: impl FnMut(Self::Item<'a>)) -> u64;

    /// Whether it has so few items that Redis, as it comes, scans them in one page. Programs rely on that.
    fn is_one_page(view: View<'_, Self>) -> bool;
}

impl Named for Hash {
    const WITH_VALUES: Option<&str> = Some("WITHVALUES");

    fn name<'a>([field, _]: &'a Self::Item<'_>) -> Text<'a> {
        field.text()
    }

    fn reply_value(reply: &mut Reply, [_, value]: &Self::Item<'_>) {
        reply_bulk(reply, value.text());
    }

    fn scan<'a>(view: View<'a, Self>, cursor: u64, count: usize, visit: impl FnMut(Self::Item<'a>)) -> u64 {
        view.scan(cursor, count, visit)
    }

    fn is_one_page(view: View<'_, Self>) -> bool {
        view.len() <= 512
    }
}

impl Named for Set {
    const WITH_VALUES: Option<&str> = None;

    fn name<'a>(member: &'a Self::Item<'_>) -> Text<'a> {
        member.text()
    }

    fn reply_value(_: &mut Reply, _: &Self::Item<'_>) {}

    fn scan<'a>(view: View<'a, Self>, cursor: u64, count: usize, visit: impl FnMut(Self::Item<'a>)) -> u64 {
        view.scan(cursor, count, visit)
    }

    fn is_one_page(view: View<'_, Self>) -> bool {
        view.len() <= 128 || view.len() <= 512 && view.has_only_integers()
    }
}

impl Named for Sorted {
    const WITH_VALUES: Option<&str> = Some("WITHSCORES");

    fn name<'a>((member, _): &'a Self::Item<'_>) -> Text<'a> {
        member.text()
    }

    fn reply_value(reply: &mut Reply, &(_, score): &Self::Item<'_>) {
        reply.double(score);
    }

    fn reply_value_as_text(reply: &mut Reply, &(_, score): &Self::Item<'_>) {
        reply.bulk(&DoubleText::new(score));
    }

    fn scan<'a>(view: View<'a, Self>, cursor: u64, count: usize, visit: impl FnMut(Self::Item<'a>)) -> u64 {
        view.scan(cursor, count, visit)
    }

    fn is_one_page(view: View<'_, Self>) -> bool {
        view.len() <= 128
    }
}

pub(super) const OF_HASHES: &[Command] = &[
    reader("hscan", -3, Categories::HASH, scan::scan::<Hash>).docs(
        "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
        "Lists some fields with their values, and tells where to go on.",
    ),
    reader("hrandfield", -2, Categories::HASH, random::pick::<Hash>)
        .docs("key [count [WITHVALUES]]", "Picks fields at random. A negative count lets them repeat."),
];

pub(super) const OF_SETS: &[Command] = &[
    reader("sscan", -3, Categories::SET, scan::scan::<Set>)
        .docs("key cursor [MATCH pattern] [COUNT count]", "Lists some members, and tells where to go on."),
    reader("srandmember", -2, Categories::SET, random::pick::<Set>)
        .docs("key [count]", "Picks members at random. A negative count lets them repeat."),
];

pub(super) const OF_SORTED_SETS: &[Command] = &[
    reader("zscan", -3, Categories::SORTEDSET, scan::scan::<Sorted>).docs(
        "key cursor [MATCH pattern] [COUNT count]",
        "Lists some members with their scores, and tells where to go on.",
    ),
    reader("zrandmember", -2, Categories::SORTEDSET, random::pick::<Sorted>)
        .docs("key [count [WITHSCORES]]", "Picks members at random. A negative count lets them repeat."),
];

const fn reader(name: &'static str, arity: i32, category: Categories, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(flags!(Flags: READONLY))
        .categories(category)
        .keys(const { &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))] })
        .tips(tips::VARYING)
}
