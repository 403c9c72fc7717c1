//! Adding, removing and listing the members of sets.

use collections::{End, Set, View};
use resp::{Args, Reply};

use super::items::{reply_bulk, reply_items};
use crate::command::{Aim, Command, Flags, Handler, KeySpec, flags};
use crate::context::Context;
use crate::error::Outcome;

const READ: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))];
const MEASURED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO))];
const TAKEN_FROM: KeySpec = KeySpec::at(1, flags!(KeyUse: RW ACCESS DELETE));

const READS: Flags = flags!(Flags: READONLY FAST STEADY);
const WRITES: Flags = flags!(Flags: WRITE FAST STEADY);

pub(super) const COMMANDS: &[Command] = &[
    command("sadd", -3, WRITES.union(Flags::DENYOOM), &[KeySpec::at(1, flags!(KeyUse: RW INSERT))], sadd)
        .aim(Aim::Names(2, 1))
        .docs("key member [member ...]", "Adds members to a set, and tells how many are new."),
    command("srem", -3, WRITES, &[KeySpec::at(1, flags!(KeyUse: RW DELETE))], srem)
        .aim(Aim::Names(2, 1))
        .docs("key member [member ...]", "Removes members from a set."),
    command("sismember", 3, READS, MEASURED, sismember)
        .aim(Aim::LastName)
        .docs("key member", "Tells whether a set has a member."),
    command("smismember", -3, READS, READ, smismember)
        .aim(Aim::Names(2, 1))
        .docs("key member [member ...]", "Tells which of several members a set has."),
    command("smembers", 2, flags!(Flags: READONLY STEADY), READ, smembers)
        .tips(&["nondeterministic_output_order"])
        .docs("key", "Lists a set's members."),
    command("scard", 2, READS, MEASURED, scard).docs("key", "Counts a set's members."),
    command("smove", 4, WRITES, &[TAKEN_FROM, KeySpec::at(2, flags!(KeyUse: RW INSERT))], smove)
        .docs("source destination member", "Moves a member from one set to another."),
];

const fn command(name: &'static str, arity: i32, flags: Flags, keys: &'static [KeySpec], handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: SET)).keys(keys)
}

/// Replies with all of a set.
pub(super) fn reply_set(reply: &mut Reply, set: View<'_, Set>) {
    reply.set(set.len());
    reply_items(reply, set, 0..set.len(), End::Front, |reply, member| reply_bulk(reply, member.text()));
}

fn sadd(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change::<Set, _>(&args[1], |set| {
        cx.reply.count(args.skip(2).iter().filter(|member| set.insert(member)).count());
        Ok(())
    })
}

fn srem(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change::<Set, _>(&args[1], |set| {
        cx.reply.count(args.skip(2).iter().filter(|member| set.remove(member)).count());
        Ok(())
    })
}

fn sismember(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<Set>(&args[1])?.contains(&args[2]).into());
    Ok(())
}

fn smismember(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let set = cx.keys.view::<Set>(&args[1])?;
    cx.reply.array(args.len() - 2);
    args.skip(2).iter().for_each(|member| cx.reply.count(set.contains(member).into()));
    Ok(())
}

fn smembers(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_set(cx.reply, cx.keys.view(&args[1])?);
    Ok(())
}

fn scard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<Set>(&args[1])?.len());
    Ok(())
}

fn smove(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (source, destination, member) = (&args[1], &args[2], &args[3]);
    // Redis does not look at the destination's type unless the source exists.
    if !cx.keys.inspect::<Set>(source)?.is_empty() {
        cx.keys.inspect::<Set>(destination)?;
    }
    let stays = source == destination;
    let found = cx
        .keys
        .change::<Set, _>(source, |set| Ok(if stays { set.view().contains(member) } else { set.remove(member) }))?;
    if found && !stays {
        cx.keys.change::<Set, _>(destination, |set| Ok(set.insert(member)))?;
    }
    cx.reply.count(found.into());
    Ok(())
}
