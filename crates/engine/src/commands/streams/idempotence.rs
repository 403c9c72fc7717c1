//! `XADD`'s `IDMP` and `IDMPAUTO`, and the commands that manage what they remember.

use collections::{Draft, Fields, Stream, Token, Type, Window};
use config::Settings;
use resp::Args;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::{existing, ids, now};
use crate::commands::arguments::{integer, is};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// The window of a new stream.
#[inline(always)]
pub(in crate::commands) fn default_window(settings: &Settings) -> Window {
    Window { seconds: settings.stream_idmp_duration, size: settings.stream_idmp_maxsize }
}

/// Who adds an entry, and under what token.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub producer: &'a [u8],
    /// `None` if the entry's fields stand for it.
    pub token: Option<&'a [u8]>,
}

impl<'a> Origin<'a> {
    /// Reads the option that starts these words, if it is one of idempotence. Returns the words that follow.
    #[inline]
    pub fn parse(origin: &mut Option<Origin<'a>>, words: Args<'a>) -> Outcome<Option<Args<'a>>> {
        let (option, token) = match words.len() {
            3.. if is(&words[0], "IDMP") => ("IDMP", words.get(2)),
            2.. if is(&words[0], "IDMPAUTO") => ("IDMPAUTO", None),
            _ => return Ok(None),
        };
        let producer = words.get(1).unwrap_or_default();
        if origin.replace(Origin { producer, token }).is_some() {
            return Err(Error::Said("ERR syntax error, IDMP/IDMPAUTO specified multiple times"));
        }
        if producer.is_empty() || token.is_some_and(<[u8]>::is_empty) {
            let what = if producer.is_empty() { "producer" } else { "idempotent" };
            return Err(Error::other(format_args!("syntax error, {option} requires a non-empty {what} ID")));
        }
        Ok(Some(words.skip(2 + usize::from(token.is_some()))))
    }
}

/// The token that stands for some fields, in whatever order they come.
pub(super) fn token_of<'f>(fields: impl Fields<'f>) -> [u8; 16] {
    fields.map(|[name, value]| xxh3_128_with_seed(value, xxh3_64(name))).fold(0, u128::wrapping_add).to_le_bytes()
}

pub(super) fn xcfgset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change::<Stream, _>(&args[1], |stream| {
        let old = existing(stream.view())?.tracking().window;
        let (mut seconds, mut size) = (None, None);
        for at in (2..args.len()).step_by(2) {
            let value = args.get(at + 1).ok_or(Error::Syntax)?;
            let (setting, name, most, unit) = match &args[at] {
                word if is(word, "IDMP-DURATION") => {
                    (&mut seconds, "IDMP-DURATION", Window::GREATEST.seconds, "seconds")
                }
                word if is(word, "IDMP-MAXSIZE") => (&mut size, "IDMP-MAXSIZE", Window::GREATEST.size, "entries"),
                _ => return Err(Error::Syntax),
            };
            if setting.is_some() {
                return Err(Error::other(format_args!("{name} specified multiple times")));
            }
            let number = u32::try_from(integer(value)?).ok().filter(|number| (1..=most).contains(number));
            *setting =
                Some(number.ok_or_else(|| Error::other(format_args!("{name} must be between 1 and {most} {unit}")))?);
        }
        if args.len() == 2 {
            return Err(Error::Said("ERR At least one parameter must be specified"));
        }
        stream.set_window(Window { seconds: seconds.unwrap_or(old.seconds), size: size.unwrap_or(old.size) });
        Ok(())
    })?;
    cx.keys.slot(&args[1]).note_format();
    cx.reply.ok();
    Ok(())
}

/// Remembers a token, in place of any of that name. Nothing is swept on a replica, so each that it is told of makes it
/// forget some dead ones.
pub(super) fn record(stream: &mut Draft<'_, Stream>, token: Token<'_>, replayed_at: Option<u64>) {
    replayed_at.inspect(|&now| _ = Stream::tend(stream, now.min(token.id.millis) as i64, 4));
    if stream.view().recall(token.producer, token.name).is_some() {
        stream.renew(token)
    } else {
        stream.remember(token)
    }
}

pub(super) fn xidmprecord(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let token = Token { producer: &args[2], name: &args[3], id: ids::id(&args[4])? };
    if token.producer.is_empty() {
        return Err(Error::Said("ERR producer ID must be non-empty"));
    }
    if token.name.is_empty() {
        return Err(Error::Said("ERR idempotent ID must be non-empty"));
    }
    cx.keys.reserve_arguments(Token::footprint(token.producer.len(), token.name.len()))?;
    // Expiry is not logged. But the time in a replayed id shows what had expired by then, even if this clock is behind.
    let (latest, replayed_at) = (now(cx).max(token.id.millis), cx.keys.standing.is_replaying.then(|| now(cx)));
    cx.keys.change::<Stream, _>(&args[1], |stream| {
        existing(stream.view())?.get(token.id).ok_or(Error::Said("ERR No such message in stream"))?;
        match stream.view().recall(token.producer, token.name) {
            Some(id) if id == token.id => {}
            Some(id) if replayed_at.is_none() && !stream.view().tracking().window.has_passed(id, latest) => {
                return Err(Error::Said("ERR IID already exists for this producer with a different stream ID"));
            }
            _ => record(stream, token, replayed_at),
        }
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}
