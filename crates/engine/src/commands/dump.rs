//! Carrying a value between servers, in Redis's format.

use rdb::{PayloadError, Value};
use resp::Args;

use super::arguments::{TimeUnit, integer, invalid_expire_time, is, longest_string};
use super::strings::frozen::read_in_steps;
use crate::command::{Command, KeySpec, flags};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::Expiry;

/// A longer string is compressed after its key has been let go.
const MAX_DUMPED_AT_ONCE: usize = 64 * 1024;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("dump", 2, dump)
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

fn dump(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let Some(text) = cx.keys.read_string(&args[1])? else {
        cx.reply.null();
        return Ok(());
    };
    let job = read_in_steps(text, cx.reply, text.len() > MAX_DUMPED_AT_ONCE, |bytes, reply| {
        reply.bulk(&rdb::dump_string(bytes));
        Step::Done
    });
    job.into_iter().for_each(|job| cx.defer(job));
    Ok(())
}

#[derive(Default)]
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
}

fn restore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = Options::parse(args.skip(4))?;
    if !options.replace && cx.keys.slot(&args[1]).exists() {
        return Err(Error::Said("BUSYKEY Target key name already exists."));
    }
    let unit = if options.absolute { TimeUnit::UnixMillis } else { TimeUnit::Millis };
    let expiry = match integer(&args[2])? {
        ..0 => return Err(Error::Said("ERR Invalid TTL value, must be >= 0")),
        0 => Expiry::Never,
        millis => Expiry::At(unit.deadline(millis, cx.keys.now).ok_or_else(|| invalid_expire_time("restore"))?),
    };
    let Value::String(value) = unpack(cx, &args[3])?;
    let stamp = match (options.idle_seconds, options.frequency) {
        (Some(seconds), _) => cx.keys.idle_stamp(seconds),
        (_, Some(count)) => cx.keys.recency.with_count(count),
        _ => cx.keys.recency.fresh(),
    };
    let mut slot = cx.keys.slot(&args[1]);
    slot.set(&value, expiry)?;
    slot.set_stamp(stamp);
    cx.reply.ok();
    Ok(())
}

/// A small payload can stand for a vast string, so one that could never be stored is not unpacked.
fn unpack(cx: &Context<'_>, payload: &[u8]) -> Outcome<Value> {
    let (allowed, storable) = (longest_string(cx), cx.keys.limits.data as usize);
    rdb::restore(payload, allowed.min(storable)).map_err(|error| match error {
        PayloadError::TooLong if storable < allowed => Error::OutOfMemory,
        error => Error::other(error),
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    fn payload(value: &[u8]) -> String {
        format!("\"{}\"", rdb::dump_string(value).iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>())
    }

    #[test]
    fn a_large_value_is_dumped_whole() {
        let mut rig = Rig::new("");
        rig.call("SETRANGE k 100000 x");
        let expected = rdb::dump_string(&[&[0; 100_000][..], b"x"].concat());
        assert!(rig.send(0, b"DUMP k\n").ends_with(&[&expected[..], b"\r\n"].concat()));
    }

    #[test]
    fn a_past_deadline_removes_the_old_value_and_an_overflowing_one_keeps_it() {
        let (mut rig, payload) = (Rig::new(""), payload(b"new"));
        assert_eq!(
            rig.call(&format!("SET k old\nRESTORE k 9223372036854775807 {payload} REPLACE\nGET k")),
            "+OK -ERR invalid expire time in 'restore' command $3 old"
        );
        assert_eq!(rig.call(&format!("RESTORE k 1 {payload} REPLACE ABSTTL\nEXISTS k")), "+OK :0");
    }

    #[test]
    fn a_restored_key_keeps_its_history_of_use() {
        let (mut rig, payload) = (Rig::new(""), payload(b"v"));
        let idle = rig.call(&format!("RESTORE k 0 {payload} IDLETIME 1000\nOBJECT IDLETIME k"));
        assert_eq!(idle, "+OK :1000");
        assert_eq!(rig.call(&format!("RESTORE k 0 {payload} REPLACE IDLETIME 9223372036854775807")), "+OK");
        let mut rig = Rig::new("--maxmemory-policy allkeys-lfu");
        assert_eq!(rig.call(&format!("RESTORE k 0 {payload} FREQ 200\nOBJECT FREQ k")), "+OK :200");
    }

    #[test]
    fn a_payload_that_unpacks_past_maxmemory_evicts_nothing() {
        let mut rig = Rig::new("--maxmemory 1mb --maxmemory-policy allkeys-lru");
        let replies = rig.call(&format!("SET other v\nRESTORE k 0 {}\nDBSIZE", payload(&vec![0; 1_100_000])));
        assert!(replies.starts_with("+OK -OOM") && replies.ends_with(":1"), "{replies}");
    }
}
