//! Reading `FIELDS` and the options around it. Redis has three grammars for them, each with its own errors.

use std::ops::Range;

use resp::{Args, parse_i64};
use store::UnixMillis;

use crate::commands::arguments::{TimeUnit, integer, invalid_expire_time, is, keyword};
use crate::commands::expire::Conditions;
use crate::error::{Error, Outcome, quoting_last};
use crate::keyspace::Keyspace;

/// The last deadline that Redis gives a field.
const LATEST: UnixMillis = UnixMillis((1 << 46) - 1);

const REPEATED: Error = Error::Said("ERR FIELDS keyword specified multiple times");
const MISSING: Error = Error::Said("ERR missing FIELDS argument");

/// The fields of a command that has no options.
pub(super) fn only_fields(args: Args<'_>) -> Outcome<Args<'_>> {
    if !is(&args[2], "FIELDS") {
        return Err(Error::Said("ERR Mandatory argument FIELDS is missing or not at the right position"));
    }
    match parse_i64(&args[3]) {
        Some(count @ 1..) if count as usize == args.len() - 4 => Ok(args.skip(4)),
        Some(1..) => Err(Error::Said("ERR The `numfields` parameter must match the number of arguments")),
        _ => Err(Error::Said("ERR Number of fields must be a positive integer")),
    }
}

/// Where the words are that the count at `at` announces, `width` for each field.
fn counted(args: Args<'_>, at: usize, width: usize, bad_count: &'static str) -> Outcome<Range<usize>> {
    let count = parse_i64(&args[at]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let end = at + 1 + width * count.ok_or(Error::Said(bad_count))? as usize;
    if end <= args.len() { Ok(at + 1..end) } else { Err(Error::Said("ERR wrong number of arguments")) }
}

fn deadline(word: &[u8], unit: TimeUnit, keys: &Keyspace, command: &str) -> Outcome<UnixMillis> {
    match integer(word)? {
        ..0 => Err(Error::Said("ERR invalid expire time, must be >= 0")),
        // Valkey allows later ones.
        number if keys.standing.is_replaying => Ok(unit.deadline(number, keys.now).map_or(LATEST, |it| it.min(LATEST))),
        number => {
            unit.deadline(number, keys.now).filter(|&it| it <= LATEST).ok_or_else(|| invalid_expire_time(command))
        }
    }
}

fn unknown(word: &[u8]) -> Error {
    quoting_last("ERR unknown argument: ", word)
}

/// The arguments of `HEXPIRE` and its kin.
pub(super) struct Expire {
    pub deadline: UnixMillis,
    pub conditions: Conditions,
    pub fields: Range<usize>,
}

impl Expire {
    pub fn parse(args: Args<'_>, unit: TimeUnit, keys: &Keyspace, command: &str) -> Outcome<Expire> {
        let deadline = deadline(&args[2], unit, keys, command)?;
        let (mut conditions, mut fields, mut at) = (Conditions::default(), None, 3);
        while let Some(word) = args.get(at) {
            at += 1;
            if is(word, "FIELDS") {
                if fields.is_some() {
                    return Err(REPEATED);
                }
                if args.len() - at < 2 {
                    return Err(Error::Said("ERR FIELDS requires at least numfields and one field argument"));
                }
                at = fields.insert(counted(args, at, 1, "ERR Parameter `numFields` should be greater than 0")?).end;
            } else if !conditions.add(word) {
                return Err(unknown(word));
            }
        }
        let fields = fields.ok_or(MISSING)?;
        if conditions.count() > 1 {
            return Err(Error::Said("ERR Multiple condition flags specified"));
        }
        Ok(Expire { deadline, conditions, fields })
    }
}

/// What becomes of the fields' lifetimes.
#[derive(Clone, Copy)]
pub(super) enum Change {
    /// `KEEPTTL` for `HSETEX`, and `PERSIST` for `HGETEX`.
    Keyword,
    At(UnixMillis),
}

/// How many of the fields must exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    None,
    All,
}

/// The arguments of `HGETEX` or `HSETEX`.
#[derive(Default)]
pub(super) struct Extended {
    pub change: Option<Change>,
    pub presence: Option<Presence>,
    pub fields: Range<usize>,
}

impl Extended {
    pub fn of_hgetex(args: Args<'_>, keys: &Keyspace) -> Outcome<Extended> {
        Extended::parse(args, keys, "hgetex", "PERSIST", &[], 1)
    }

    pub fn of_hsetex(args: Args<'_>, keys: &Keyspace) -> Outcome<Extended> {
        Extended::parse(args, keys, "hsetex", "KEEPTTL", &[("FNX", Presence::None), ("FXX", Presence::All)], 2)
    }

    fn parse(
        args: Args<'_>,
        keys: &Keyspace,
        command: &'static str,
        timing_keyword: &str,
        presences: &[(&str, Presence)],
        width: usize,
    ) -> Outcome<Extended> {
        let (mut given, mut change, mut at) = (Extended::default(), None, 2);
        // Valkey takes the last of several lifetimes without reading the others, and sends them all to its replicas.
        let takes_last = keys.standing.is_replaying;
        while let Some(word) = args.get(at) {
            at += 1;
            let unit = keyword(word, &TimeUnit::OPTIONS);
            if is(word, "FIELDS") {
                if !given.fields.is_empty() {
                    return Err(REPEATED);
                }
                args.get(at).ok_or(Error::Arity(command))?;
                given.fields = counted(args, at, width, "ERR invalid number of fields")?;
                at = given.fields.end;
            } else if change.is_some() && !takes_last && (unit.is_some() || is(word, timing_keyword)) {
                let options = format_args!("EX, PX, EXAT, PXAT or {timing_keyword}");
                return Err(Error::other(format_args!("Only one of {options} arguments can be specified")));
            } else if let Some(unit) = unit {
                let number = args.get(at).ok_or(Error::Said("ERR missing expire time"))?;
                let time = deadline(number, unit, keys, command).map(Change::At);
                change = Some(if takes_last { time } else { Ok(time?) });
                at += 1;
            } else if is(word, timing_keyword) {
                change = Some(Ok(Change::Keyword));
            } else if given.presence.replace(keyword(word, presences).ok_or_else(|| unknown(word))?).is_some() {
                return Err(Error::Said("ERR Only one of FXX or FNX arguments can be specified"));
            }
        }
        given.change = change.transpose()?;
        if given.fields.is_empty() { Err(MISSING) } else { Ok(given) }
    }
}
