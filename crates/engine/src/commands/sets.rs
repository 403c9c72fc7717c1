//! Adding, removing and listing the members of sets.

use collections::{Draft, End, Set, View};
use resp::{Args, Reply};

use super::items::{reply_bulk, reply_items};
use super::named::random::reply_picks;
use super::named::shuffle::Shuffle;
use crate::command::{Aim, Command, Flags, Handler, KeySpec, flags, tips};
use crate::commands::arguments::pop_count;
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

/// Up to this many members are popped one by one, straight into the reply.
const FEW: usize = 64;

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
    command("spop", -2, WRITES.difference(Flags::STEADY), &[TAKEN_FROM], spop)
        .tips(tips::VARYING)
        .docs("key [count]", "Removes members at random, and lists them."),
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
    let added = cx.keys.change_as::<Set, _>(Event::Sadd, &args[1], |set| {
        Ok(args.skip(2).iter().filter(|member| set.insert(member)).count())
    })?;
    cx.reply.count(added);
    Ok(())
}

fn srem(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change_as::<Set, _>(Event::Srem, &args[1], |set| {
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
    if cx.keys.find_view::<Set>(source)?.contains(member) {
        cx.keys.rehearse::<Set>(destination, |set| _ = set.insert(member))?;
    }
    let found = cx.keys.change_as::<Set, _>(Event::Srem, source, |set| {
        Ok(if stays { set.view().contains(member) } else { set.remove(member) })
    })?;
    if found && !stays {
        cx.keys.change_as::<Set, _>(Event::Sadd, destination, |set| Ok(set.insert(member)))?;
    }
    cx.reply.count(found.into());
    Ok(())
}

fn spop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 {
        return Err(Error::Syntax);
    }
    let count = args.get(2).map(pop_count).transpose()?;
    if let Some(count) = count.filter(|&count| count > FEW) {
        return pop_many(cx, &args[1], count);
    }
    let mut random = cx.keys.random.fork();
    cx.keys.change_as::<Set, _>(Event::Spop, &args[1], |set| {
        let popped = count.unwrap_or(1).min(set.len());
        match count {
            Some(_) => cx.reply.set(popped),
            None if popped == 0 => cx.reply.null(),
            None => {}
        }
        (0..popped).for_each(|_| pop(set, random.usize(..set.len()), cx.reply));
        Ok(())
    })
}

fn pop(set: &mut Draft<'_, Set>, rank: usize, reply: &mut Reply) {
    let member = set.view().item(rank).expect("the rank is below the length");
    reply_bulk(reply, member.text());
    // The member lies in the set, so it has to be copied out first.
    match [0; 128].get_mut(..member.len()) {
        Some(copy) => {
            copy.copy_from_slice(&member);
            set.remove(copy)
        }
        None => set.remove(&Vec::from(&*member)),
    };
}

/// Takes time for the members that go or for those that stay, whichever are fewer.
fn pop_many(cx: &mut Context<'_>, key: &[u8], count: usize) -> Outcome {
    let frozen = cx.keys.inspect::<Set>(key)?.freeze();
    let (old, len) = (frozen.view(), frozen.view().len());
    if count >= len {
        reply_set(cx.reply, old);
        if len > 0 {
            cx.keys.announce(Event::Spop, key);
            cx.keys.slot(key).remove();
        }
        return Ok(());
    }
    // The pages that it shares with a copy or a reply are copied.
    cx.keys.admit_overdraft()?;
    let shuffle = Shuffle::new(len, &mut cx.keys.random);
    let member = |turn| old.item(shuffle.rank(turn)).expect("the rank is below the length");
    cx.reply.set(count);
    reply_picks(cx.reply, cx.keys.find_view::<Set>(key)?, count, false, move |turn| shuffle.rank(turn));
    cx.keys.change_as::<Set, _>(Event::Spop, key, |set| {
        if count <= len / 2 {
            (0..count).for_each(|turn| _ = set.remove(&member(turn)));
        } else {
            set.keep_only((count..len).map(member));
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::testing::Rig;

    fn members(reply: &str) -> Vec<String> {
        reply.split(' ').filter(|word| !word.starts_with(['*', '$'])).map(Into::into).collect()
    }

    #[test]
    fn what_is_popped_and_what_stays_make_up_the_set_which_keeps_its_deadline() {
        let all: BTreeSet<_> =
            (0..1000).flat_map(|n| [format!("{n}"), format!("m{n}"), format!("{n:x>200}")]).collect();
        for count in [0, 1, 64, 65, 1500, 1501, 2999, 3000, 9999] {
            let mut rig = Rig::new("");
            rig.call(&all.iter().map(|member| format!("SADD s {member}\n")).collect::<String>());
            rig.call("PEXPIRE s 50");
            rig.advance(50);
            let mut found = members(&rig.call(&format!("SPOP s {count}")));
            assert_eq!(found.len(), count.min(3000));
            found.extend(members(&rig.call("SMEMBERS s")));
            found.sort();
            assert!(found.iter().eq(&all), "{count}");
            assert_eq!(rig.call("PTTL s"), if count < 3000 { ":0" } else { ":-2" });
        }
    }

    #[test]
    fn smove_changes_nothing_if_the_destination_is_no_set() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k v\nSMOVE s k m\nSADD s m"), "+OK :0 :1");
        assert!(rig.call("SMOVE s k m").starts_with("-WRONGTYPE"));
        assert_eq!(rig.call("SMOVE s s m\nSMOVE s t m\nEXISTS s\nSPOP t\nSPOP t"), ":1 :1 :0 $1 m $-1");
    }
}
