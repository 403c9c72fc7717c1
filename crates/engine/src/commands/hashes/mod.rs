//! Reading and writing the fields of hashes.

pub(super) mod lifetimes;
mod options;
#[cfg(test)]
mod tests;

use collections::{Cell, End, Hash, Owned, View};
use resp::{Args, Later, LongDouble, OwnedArgs, Reply, parse_i64};

use super::arguments::integer;
use super::counters::{float_sum, long_float, sum};
use super::items::{reply_bulk, reply_cell, reply_items};
use crate::command::{Aim, Command, Flags, Handler, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

const READ: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))];
const MEASURED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO))];
const UPDATED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW UPDATE))];
const READ_AND_UPDATED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))];

const READS: Flags = flags!(Flags: READONLY FAST STEADY);
const WRITES: Flags = flags!(Flags: WRITE FAST STEADY);
const GROWS: Flags = WRITES.union(Flags::DENYOOM);

pub(super) const COMMANDS: &[Command] = &[
    command("hset", -4, GROWS, UPDATED, hset)
        .aim(Aim::Names(2, 2))
        .docs("key field value [field value ...]", "Gives fields their values, and tells how many are new."),
    command("hmset", -4, GROWS, UPDATED, hmset)
        .aim(Aim::Names(2, 2))
        .docs("key field value [field value ...]", "Gives fields their values."),
    command("hsetnx", 4, GROWS, &[KeySpec::at(1, flags!(KeyUse: RW INSERT))], hsetnx)
        .aim(Aim::Names(2, 2))
        .docs("key field value", "Creates a field, unless its name is taken."),
    command("hget", 3, READS, READ, hget).aim(Aim::LastName).docs("key field", "Reads a field."),
    command("hmget", -3, READS, READ, hmget)
        .aim(Aim::Names(2, 1))
        .docs("key field [field ...]", "Reads several fields."),
    command("hdel", -3, WRITES, &[KeySpec::at(1, flags!(KeyUse: RW DELETE))], hdel)
        .aim(Aim::Names(2, 1))
        .docs("key field [field ...]", "Removes fields."),
    command("hlen", 2, READS, MEASURED, hlen).docs("key", "Counts a hash's fields."),
    command("hstrlen", 3, READS, MEASURED, |cx, args| measure(cx, args, |value| value.len()))
        .aim(Aim::LastName)
        .docs("key field", "Tells the length of a field's value."),
    command("hexists", 3, READS, MEASURED, |cx, args| measure(cx, args, |_| 1))
        .aim(Aim::LastName)
        .docs("key field", "Tells whether a hash has a field."),
    listing("hkeys", list_column::<0>).docs("key", "Lists a hash's fields."),
    listing("hvals", list_column::<1>).docs("key", "Lists a hash's values."),
    listing("hgetall", hgetall).docs("key", "Lists a hash's fields with their values."),
    command("hincrby", 4, GROWS, READ_AND_UPDATED, hincrby)
        .aim(Aim::Names(2, 2))
        .docs("key field increment", "Adds an amount to the integer in a field."),
    // Not steady: a few digits of exponent can stand for thousands of digits to print.
    command("hincrbyfloat", 4, GROWS.difference(Flags::STEADY), READ_AND_UPDATED, hincrbyfloat)
        .aim(Aim::Names(2, 2))
        .docs("key field increment", "Adds an amount to a field's number, which may have a fraction."),
];

const fn command(name: &'static str, arity: i32, flags: Flags, keys: &'static [KeySpec], handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: HASH)).keys(keys)
}

const fn listing(name: &'static str, handler: Handler) -> Command {
    command(name, 2, flags!(Flags: READONLY STEADY), READ, handler).tips(&["nondeterministic_output_order"])
}

/// Returns how many of the fields are new.
#[inline(always)]
fn set_all(cx: &mut Context<'_>, args: Args<'_>, command: &'static str) -> Outcome<usize> {
    if !args.len().is_multiple_of(2) {
        return Err(Error::Arity(command));
    }
    cx.keys.change_as::<Hash, _>(Event::Hset, &args[1], |hash| {
        Ok((1..args.len() / 2).filter(|pair| hash.insert(&args[2 * pair], &args[2 * pair + 1])).count())
    })
}

fn hset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_all(cx, args, "hset").map(|added| cx.reply.count(added))
}

fn hmset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_all(cx, args, "hmset").map(|_| cx.reply.ok())
}

fn hsetnx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let created = cx.keys.change_as::<Hash, _>(Event::Hset, &args[1], |hash| {
        Ok(hash.view().get(&args[2]).is_none() && hash.insert(&args[2], &args[3]))
    })?;
    cx.reply.count(created.into());
    Ok(())
}

fn hget(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_cell(cx.reply, cx.keys.view::<Hash>(&args[1])?.get(&args[2]));
    Ok(())
}

fn hmget(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let hash = cx.keys.view::<Hash>(&args[1])?;
    cx.reply.array(args.len() - 2);
    let rest = args.skip(2 + reply_some_values(cx.reply, hash, args.skip(2)));
    if !rest.is_empty() {
        cx.reply.later(Values { hash: hash.freeze(), fields: rest.iter().collect(), done: 0 });
    }
    Ok(())
}

/// Replies with fields' values until that has taken a part's worth. Returns how many.
#[inline(always)]
fn reply_some_values(reply: &mut Reply, hash: View<'_, Hash>, fields: Args<'_>) -> usize {
    let most = reply.len() + reply.part();
    let last = fields.iter().position(|field| {
        reply_cell(reply, hash.get(field));
        reply.len() >= most
    });
    last.map_or(fields.len(), |last| last + 1)
}

/// The rest of a long reply to `HMGET`.
struct Values {
    hash: Owned<Hash>,
    fields: OwnedArgs,
    done: usize,
}

impl Later for Values {
    fn write(&mut self, reply: &mut Reply) -> bool {
        self.done += reply_some_values(reply, self.hash.view(), self.fields.args().skip(self.done));
        self.done < self.fields.args().len()
    }

    fn kept(&self) -> usize {
        self.hash.kept()
    }

    fn memory(&self) -> usize {
        self.fields.memory()
    }
}

fn hdel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change_as::<Hash, _>(Event::Hdel, &args[1], |hash| {
        cx.reply.count(args.skip(2).iter().filter(|field| hash.remove(field)).count());
        Ok(())
    })
}

fn hlen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<Hash>(&args[1])?.len());
    Ok(())
}

/// Replies with a number for a field's value, or with zero if there is none.
fn measure(cx: &mut Context<'_>, args: Args<'_>, number: impl FnOnce(Cell<'_>) -> usize) -> Outcome {
    cx.reply.count(cx.keys.view::<Hash>(&args[1])?.get(&args[2]).map_or(0, number));
    Ok(())
}

fn list_column<const COLUMN: usize>(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let hash = cx.keys.view::<Hash>(&args[1])?;
    cx.reply.array(hash.len());
    reply_items(cx.reply, hash, 0..hash.len(), End::Front, |reply, pair| reply_bulk(reply, pair[COLUMN].text()));
    Ok(())
}

fn hgetall(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let hash = cx.keys.view::<Hash>(&args[1])?;
    cx.reply.map(hash.len());
    reply_items(cx.reply, hash, 0..hash.len(), End::Front, |reply: &mut Reply, [field, value]: [Cell<'_>; 2]| {
        reply_bulk(reply, field.text());
        reply_bulk(reply, value.text());
    });
    Ok(())
}

fn hincrby(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (field, amount) = (&args[2], integer(&args[3])?);
    let new = cx.keys.change_as::<Hash, _>(Event::Hincrby, &args[1], |hash| {
        let old = hash.view().get(field).map_or(Some(0), |value| parse_i64(&value));
        let new = sum(old.ok_or(Error::Said("ERR hash value is not an integer"))?, amount)?;
        hash.update(field, itoa::Buffer::new().format(new).as_bytes());
        Ok(new)
    })?;
    cx.reply.integer(new);
    Ok(())
}

fn hincrbyfloat(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (field, amount) = (&args[2], long_float(&args[3])?);
    if amount.checked_add(LongDouble::ZERO).is_none() {
        return Err(Error::Said("ERR value is NaN or Infinity"));
    }
    let new = cx.keys.change_as::<Hash, _>(Event::Hincrbyfloat, &args[1], |hash| {
        let old = hash.view().get(field).map_or(Some(LongDouble::ZERO), |value| LongDouble::parse(&value));
        let new = float_sum(old.ok_or(Error::Said("ERR hash value is not a float"))?, amount)?;
        hash.update(field, new.as_bytes());
        Ok(new)
    })?;
    cx.reply.bulk(new.as_bytes());
    Ok(())
}
