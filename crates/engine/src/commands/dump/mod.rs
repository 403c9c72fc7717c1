//! Carrying a value between servers, in Redis's format.

mod build;
mod pack;
mod pack_stream;
#[cfg(test)]
mod tests;
mod unpack;

use pages::MAX_UNSHARED;
use resp::Args;

pub(crate) use self::build::Builder;
pub(crate) use self::pack::{Pack, Sink, file_version_of, for_kind, payload_of};
pub(crate) use self::unpack::add_large;
use self::unpack::{Progress, Unpacker};
use super::arguments::{TimeUnit, integer, invalid_expire_time, is, longest_string};
use super::derived::await_room;
use super::strings::frozen::Frozen;
use crate::command::{Command, KeySpec, TABLE, flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::keyspace::{Claim, Expiry, Keyspace};

/// A payload up to this long is first tried as a small write, with no job.
const MAX_RESTORED_AT_ONCE: usize = 32 * 1024;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("dump", 2, pack::dump)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .tips(&["nondeterministic_output"])
        .docs("key", "Packs a key's value for RESTORE, here or on a Redis."),
    Command::new("restore", -4, restore)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(flags!(Categories: KEYSPACE DANGEROUS))
        .keys(&[KeySpec::at(1, flags!(KeyUse: OW UPDATE))])
        .docs(
            "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds|FREQ frequency]",
            "Gives a key the value that DUMP packed.",
        ),
];

#[derive(Clone, Copy, Default)]
struct Options {
    replace: bool,
    absolute: bool,
    idle_seconds: Option<i64>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(words: Args<'_>) -> Outcome<Options> {
        let (mut options, mut words) = (Options::default(), words.iter());
        while let Some(word) = words.next() {
            let mut number = || integer(words.next().ok_or(Error::Syntax)?);
            if is(word, "REPLACE") {
                options.replace = true;
            } else if is(word, "ABSTTL") {
                options.absolute = true;
            } else if is(word, "IDLETIME") && options.frequency.is_none() {
                let invalid = Error::Said("ERR Invalid IDLETIME value, must be >= 0");
                options.idle_seconds = Some(Some(number()?).filter(|&seconds| seconds >= 0).ok_or(invalid)?);
            } else if is(word, "FREQ") && options.idle_seconds.is_none() {
                let invalid = Error::Said("ERR Invalid FREQ value, must be >= 0 and <= 255");
                options.frequency = Some(u8::try_from(number()?).or(Err(invalid))?);
            } else {
                return Err(Error::Syntax);
            }
        }
        Ok(options)
    }

    fn check_vacancy(self, keys: &mut Keyspace, key: &[u8]) -> Outcome {
        if self.replace || !keys.slot(key).exists() {
            return Ok(());
        }
        Err(Error::Said("BUSYKEY Target key name already exists."))
    }

    fn install(self, keys: &mut Keyspace, key: &[u8], value: Builder, expiry: Expiry) -> Outcome {
        let former = keys.holding_of(keys.db, key);
        value.store(keys, key, expiry)?;
        keys.announce_arrival(keys.db, key, former, |keys| keys.announce(Event::Restore, key));
        let stamp = match (self.idle_seconds, self.frequency) {
            (Some(seconds), _) => keys.idle_stamp(seconds),
            (_, Some(count)) => keys.recency.with_count(count),
            _ => keys.recency.fresh(),
        };
        keys.slot(key).set_stamp(stamp);
        Ok(())
    }
}

fn restore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, payload, options) = (&args[1], &args[3], Options::parse(args.skip(4))?);
    options.check_vacancy(cx.keys, key)?;
    let unit = if options.absolute { TimeUnit::UnixMillis } else { TimeUnit::Millis };
    let expiry = match integer(&args[2])? {
        ..0 => return Err(Error::Said("ERR Invalid TTL value, must be >= 0")),
        0 => Expiry::Never,
        millis => unit.expiry(unit.deadline(millis, cx.keys.now).ok_or_else(|| invalid_expire_time("restore"))?, false),
    };
    if payload.len() <= MAX_RESTORED_AT_ONCE
        && let Some(value) = unpack::at_once(cx.keys, payload, longest_string(cx))?
    {
        options.install(cx.keys, key, value, expiry)?;
        cx.reply.ok();
        return Ok(());
    }
    let (key, payload) = (Frozen::of_argument(cx, key), Frozen::of_argument(cx, payload));
    let unpacker = Unpacker::new(longest_string(cx));
    cx.defer(Restore { key, payload, options, expiry, unpacker, progress: Progress::Needs(0), claim: None });
    Ok(())
}

/// Builds the value apart from its key, which it takes only at the end.
struct Restore {
    key: Frozen,
    payload: Frozen,
    options: Options,
    expiry: Expiry,
    unpacker: Unpacker,
    progress: Progress,
    claim: Option<Claim>,
}

impl Restore {
    fn advance(&mut self, cx: &mut Context<'_>) -> Outcome<Step> {
        if !cx.keys.may_write_now()? {
            return Ok(Step::Blocked);
        }
        if let Progress::Needs(bytes) = self.progress {
            return Ok(match make_room(cx, bytes, &mut self.claim)? {
                Step::Done => {
                    self.progress = self.unpacker.step(cx.keys, self.payload.bytes())?;
                    Step::More
                }
                waiting => waiting,
            });
        }
        let room = if self.claim.is_some() { await_room(cx.keys, 0, self.claim.as_ref())? } else { Step::Done };
        if room != Step::Done {
            return Ok(room);
        }
        let key = self.key.bytes();
        let installed = cx.keys.with_keys([key], |keys| {
            self.options.check_vacancy(keys, key)?;
            self.unpacker.value().reserve(keys, key)?;
            if let Frozen::Shared(payload) = &self.payload {
                keys.books.quill.payload = Some(payload.clone()).filter(|payload| rdb::is_portable(payload.bytes()));
            }
            let installed = self.options.install(keys, key, self.unpacker.take_value(), self.expiry);
            keys.books.quill.payload = None;
            installed
        });
        cx.keys.end_grant();
        match installed {
            None => Ok(Step::Blocked),
            Some(Err(Error::NeedsRoom(bytes))) => {
                self.claim = Some(Claim::new(cx.engine, bytes));
                Ok(Step::More)
            }
            Some(outcome) => outcome.map(|()| cx.reply.ok()).map(|()| Step::Done),
        }
    }
}

impl Job for Restore {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        self.advance(cx).unwrap_or_else(|error| {
            // In a transaction the session's last command is `EXEC`.
            cx.meter.fail(TABLE.find(b"restore"), true, error, cx.reply);
            Step::Done
        })
    }

    fn memory(&self) -> usize {
        self.unpacker.memory() + self.payload.memory() - self.kept()
    }

    fn kept(&self) -> usize {
        self.payload.kept()
    }
}

/// Works towards room for `bytes` more data, and is done once there is. No shard may be locked but by a transaction.
fn make_room(cx: &mut Context<'_>, bytes: usize, claim: &mut Option<Claim>) -> Outcome<Step> {
    if bytes == 0 {
        return Ok(Step::Done);
    }
    if bytes > cx.keys.limits.data as usize {
        return Err(Error::OutOfMemory);
    }
    if cx.keys.in_transaction {
        cx.keys.admit_overdraft()?;
        return cx.keys.reserve_arguments(bytes).map(|()| Step::Done);
    }
    if bytes > MAX_UNSHARED && claim.is_none() {
        *claim = Some(Claim::new(cx.engine, bytes));
    }
    let room = await_room(cx.keys, bytes, claim.as_ref())?;
    if room == Step::Done {
        *claim = None;
        cx.keys.end_grant();
    }
    Ok(room)
}
