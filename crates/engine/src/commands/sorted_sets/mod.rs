//! Sorted sets: their declarations, and the commands that name members.

mod copies;
mod pops;
mod ranges;
mod scoring;
#[cfg(test)]
mod tests;

use collections::End::{Back, Front};
use collections::{End, Sorted};
use resp::{Args, Reply};

pub(super) use self::copies::Copies;
use self::ranges::{By, Fixed};
pub(super) use self::scoring::Conditions;
use super::arguments::is;
use crate::command::{Aim, Command, Flags, Handler, KeySpec, KeyUse, Search, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

const fn command(name: &'static str, arity: i32, flags: Flags, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: SORTEDSET))
}

const READ: Flags = flags!(Flags: READONLY STEADY);
const FAST_READ: Flags = flags!(Flags: READONLY FAST STEADY);
const READS: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))];
const REMOVES: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW DELETE))];
const POP: KeyUse = flags!(KeyUse: RW ACCESS DELETE);

pub(super) const COMMANDS: &[Command] = &[
    command("zadd", -4, flags!(Flags: WRITE DENYOOM FAST STEADY), |cx, args| scoring::zadd(cx, args, false))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW UPDATE))])
        .aim(Aim::Scored)
        .docs(
            "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]",
            "Adds members, or changes their scores.",
        ),
    command("zincrby", 4, flags!(Flags: WRITE DENYOOM FAST STEADY), |cx, args| scoring::zadd(cx, args, true))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))])
        .aim(Aim::Placed(3, 1))
        .docs("key increment member", "Adds to a member's score."),
    command("zrem", -3, flags!(Flags: WRITE FAST STEADY), zrem)
        .keys(REMOVES)
        .aim(Aim::Placed(2, 1))
        .docs("key member [member ...]", "Removes members from a sorted set."),
    command("zscore", 3, FAST_READ, zscore)
        .keys(READS)
        .aim(Aim::LastName)
        .docs("key member", "Reads a member's score."),
    command("zmscore", -3, FAST_READ, zmscore)
        .keys(READS)
        .aim(Aim::Names(2, 1))
        .docs("key member [member ...]", "Reads the scores of several members."),
    command("zcard", 2, FAST_READ, zcard)
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO))])
        .docs("key", "Counts the members of a sorted set."),
    command("zrank", -3, FAST_READ, |cx, args| zrank(cx, args, Front))
        .keys(READS)
        .aim(Aim::Placed(2, 2))
        .docs("key member [WITHSCORE]", "Tells how many members come before one."),
    command("zrevrank", -3, FAST_READ, |cx, args| zrank(cx, args, Back))
        .keys(READS)
        .aim(Aim::Placed(2, 2))
        .docs("key member [WITHSCORE]", "Tells how many members come after one."),
    command("zcount", 4, FAST_READ, |cx, args| ranges::count(cx, args, By::Score))
        .keys(READS)
        .aim(Aim::Score(2))
        .docs("key min max", "Counts the members in a range of scores."),
    command("zlexcount", 4, FAST_READ, |cx, args| ranges::count(cx, args, By::Name))
        .keys(READS)
        .docs("key min max", "Counts the members in a range of names."),
    command("zrange", -4, READ, |cx, args| ranges::read(cx, args, None)).keys(READS).aim(Aim::Score(2)).docs(
        "key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
        "Reads the members in a range of ranks, scores or names.",
    ),
    command("zrevrange", -4, READ, |cx, args| ranges::read(cx, args, Some(Fixed(By::Rank, Back))))
        .keys(READS)
        .docs("key start stop [WITHSCORES]", "Reads the members in a range of ranks, counted from the highest."),
    command("zrangebyscore", -4, READ, |cx, args| ranges::read(cx, args, Some(Fixed(By::Score, Front))))
        .keys(READS)
        .aim(Aim::Score(2))
        .docs("key min max [WITHSCORES] [LIMIT offset count]", "Reads the members in a range of scores."),
    command("zrevrangebyscore", -4, READ, |cx, args| ranges::read(cx, args, Some(Fixed(By::Score, Back))))
        .keys(READS)
        .aim(Aim::Score(2))
        .docs(
            "key max min [WITHSCORES] [LIMIT offset count]",
            "Reads the members in a range of scores, highest first.",
        ),
    command("zrangebylex", -4, READ, |cx, args| ranges::read(cx, args, Some(Fixed(By::Name, Front))))
        .keys(READS)
        .docs("key min max [LIMIT offset count]", "Reads the members in a range of names."),
    command("zrevrangebylex", -4, READ, |cx, args| ranges::read(cx, args, Some(Fixed(By::Name, Back))))
        .keys(READS)
        .docs("key max min [LIMIT offset count]", "Reads the members in a range of names, last first."),
    command("zrangestore", -5, flags!(Flags: WRITE DENYOOM), copies::zrangestore)
        .keys(&[KeySpec::at(1, flags!(KeyUse: OW UPDATE)), KeySpec::at(2, flags!(KeyUse: RO ACCESS))])
        .docs(
            "destination source start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count]",
            "Gives a key a range of a sorted set.",
        ),
    command("zremrangebyrank", 4, flags!(Flags: WRITE STEADY), |cx, args| ranges::remove(cx, args, By::Rank))
        .keys(REMOVES)
        .docs("key start stop", "Removes the members in a range of ranks."),
    command("zremrangebyscore", 4, flags!(Flags: WRITE STEADY), |cx, args| ranges::remove(cx, args, By::Score))
        .keys(REMOVES)
        .docs("key min max", "Removes the members in a range of scores."),
    command("zremrangebylex", 4, flags!(Flags: WRITE STEADY), |cx, args| ranges::remove(cx, args, By::Name))
        .keys(REMOVES)
        .docs("key min max", "Removes the members in a range of names."),
    command("zpopmin", -2, flags!(Flags: WRITE FAST STEADY), |cx, args| pops::zpop(cx, args, Front))
        .keys(&[KeySpec::at(1, POP)])
        .docs("key [count]", "Takes the members with the lowest scores."),
    command("zpopmax", -2, flags!(Flags: WRITE FAST STEADY), |cx, args| pops::zpop(cx, args, Back))
        .keys(&[KeySpec::at(1, POP)])
        .docs("key [count]", "Takes the members with the highest scores."),
    command("zmpop", -4, flags!(Flags: WRITE STEADY), pops::zmpop)
        .keys(&[KeySpec::new(1, Search::Counted, POP)])
        .docs("numkeys key [key ...] <MIN|MAX> [COUNT count]", "Takes members from the first sorted set that has any."),
    command("bzpopmin", -3, flags!(Flags: WRITE BLOCKING FAST), |cx, args| pops::bzpop(cx, args, Front))
        .keys(&[KeySpec::new(1, Search::AllButLast, POP)])
        .docs("key [key ...] timeout", "Takes the member with the lowest score, waiting for one if need be."),
    command("bzpopmax", -3, flags!(Flags: WRITE BLOCKING FAST), |cx, args| pops::bzpop(cx, args, Back))
        .keys(&[KeySpec::new(1, Search::AllButLast, POP)])
        .docs("key [key ...] timeout", "Takes the member with the highest score, waiting for one if need be."),
    command("bzmpop", -5, flags!(Flags: WRITE BLOCKING), pops::bzmpop)
        .keys(&[KeySpec::new(2, Search::Counted, POP)])
        .docs(
            "timeout numkeys key [key ...] <MIN|MAX> [COUNT count]",
            "Takes members from the first sorted set that has any, waiting for one if need be.",
        ),
];

fn zrem(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let members = args.skip(2).iter();
    let removed =
        cx.keys.change_as::<Sorted, _>(Event::Zrem, &args[1], |set| Ok(members.filter(|it| set.remove(it)).count()))?;
    cx.reply.count(removed);
    Ok(())
}

#[inline(always)]
fn reply_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn zscore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_score(cx.reply, cx.keys.view::<Sorted>(&args[1])?.score(&args[2]));
    Ok(())
}

fn zmscore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let set = cx.keys.view::<Sorted>(&args[1])?;
    cx.reply.array(args.len() - 2);
    args.skip(2).iter().for_each(|member| reply_score(cx.reply, set.score(member)));
    Ok(())
}

fn zcard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<Sorted>(&args[1])?.len());
    Ok(())
}

fn zrank(cx: &mut Context<'_>, args: Args<'_>, from: End) -> Outcome {
    let with_score = match args.len() {
        3 => false,
        4 if is(&args[3], "WITHSCORE") => true,
        4 => return Err(Error::Syntax),
        _ => return Err(Error::Arity(if from == Front { "zrank" } else { "zrevrank" })),
    };
    let set = cx.keys.view::<Sorted>(&args[1])?;
    let counted = |(rank, score)| (if from == Front { rank } else { set.len() - 1 - rank }, score);
    match set.rank(&args[2]).map(counted) {
        Some((rank, score)) if with_score => {
            cx.reply.array(2);
            cx.reply.count(rank);
            cx.reply.double(score);
        }
        Some((rank, _)) => cx.reply.count(rank),
        None if with_score => cx.reply.null_array(),
        None => cx.reply.null(),
    }
    Ok(())
}
