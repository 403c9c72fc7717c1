//! Reading and writing parts of strings.

use pages::{MAX_COPIED_AT_ONCE, Text};
use resp::Args;
use store::Entry;

use super::arguments::{Bounds, integer, longest_string};
use super::derived::Sources;
use super::strings::frozen::{Frozen, reply_shared};
use super::strings::painting::{self, Painter, excerpt, len_in, string_in};
use crate::command::{Command, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::keyspace::{Expiry, Slot};

/// A range up to this long is copied into the reply, since sharing it could make a writer copy the whole string.
const MAX_COPIED: usize = 512 * 1024;
/// A write is made in place if the string is over this many times as long, so that a run of them stays linear.
const MAX_REWRITE: usize = 32;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("append", 3, append)
        .flags(flags!(Flags: WRITE DENYOOM FAST))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW INSERT))])
        .docs("key value", "Adds bytes to the end of a string."),
    Command::new("strlen", 2, strlen)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO))])
        .docs("key", "Counts a string's bytes."),
    GETRANGE,
    Command { name: "substr", summary: "The older name of GETRANGE.", ..GETRANGE },
    Command::new("setrange", 4, setrange)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW UPDATE))])
        .docs("key offset value", "Writes bytes into a string, padding it with zeros as far as the offset."),
];

const GETRANGE: Command = Command::new("getrange", 4, getrange)
    .flags(flags!(Flags: READONLY))
    .categories(flags!(Categories: STRING))
    .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
    .docs("key start end", "Reads a string from one byte to another, both included.");

/// A key's string. A missing key counts as empty.
#[inline]
pub(super) fn contents(text: Option<Text<'_>>) -> &[u8] {
    text.map_or(&[], Text::bytes)
}

fn end_within(offset: usize, bytes: &[u8], longest: usize) -> Outcome<usize> {
    let too_long = Error::Said("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
    Some(offset + bytes.len()).filter(|&end| end <= longest).ok_or(too_long)
}

fn event_of(offset: Option<usize>) -> Event {
    if offset.is_some() { Event::Setrange } else { Event::Append }
}

/// Writes at an offset, or else at the end, and replies with the new length.
#[inline(always)]
fn write(cx: &mut Context<'_>, key: &[u8], offset: Option<usize>, bytes: &[u8]) -> Outcome {
    let (longest, event) = (longest_string(cx), event_of(offset));
    let mut slot = cx.keys.slot(key);
    let old_len = slot.string_len()?;
    let Some(start) = offset.or(old_len) else {
        slot.set(bytes, Expiry::Never)?;
        slot.announce(event);
        cx.reply.count(bytes.len());
        return Ok(());
    };
    let end = end_within(start, bytes, longest)?;
    let len = end.max(old_len.unwrap_or(0));
    if bytes.len() > MAX_COPIED_AT_ONCE.max(len / MAX_REWRITE)
        && let Some(account) = painting::make_room(&mut slot, len)?
    {
        let splice = Splice { offset, bytes: Frozen::of_argument(cx, bytes), longest };
        return painting::store(cx, key, [key].into_iter(), account, splice);
    }
    slot.edit(start..end, |part| part.copy_from_slice(bytes))?;
    slot.announce(event);
    cx.reply.count(len);
    Ok(())
}

/// A large write into a string. Nobody may see it half done, so the whole string is written anew.
struct Splice {
    offset: Option<usize>,
    bytes: Frozen,
    longest: usize,
}

impl Painter for Splice {
    fn len(&self, sources: Sources<'_>) -> Outcome<usize> {
        let old_len = len_in(sources, 0)?;
        Ok(end_within(self.offset.unwrap_or(old_len), self.bytes.bytes(), self.longest)?.max(old_len))
    }

    fn paint(&self, sources: Sources<'_>, start: usize, part: &mut [u8]) -> Outcome {
        let old = string_in(sources, 0)?;
        part.fill(0);
        for (offset, layer) in [(0, old), (self.offset.unwrap_or(old.len()), self.bytes.bytes())] {
            let uncovered = offset.saturating_sub(start).min(part.len());
            let bytes = excerpt(layer, start.saturating_sub(offset), part.len() - uncovered);
            part[uncovered..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }

    fn write(&self, mut destination: Slot<'_, '_>, result: &[u8]) -> Outcome {
        destination.set(result, Expiry::Keep).map(|()| destination.announce(event_of(self.offset)))
    }

    fn kept(&self) -> usize {
        self.bytes.kept()
    }
}

fn append(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    write(cx, &args[1], None, &args[2])
}

fn strlen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.read(&args[1]).map_or(Some(0), Entry::string_len).ok_or(Error::WrongType)?);
    Ok(())
}

fn getrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bounds = Bounds::parse(&args[2], &args[3])?;
    let text = cx.keys.read_string(&args[1])?;
    let range = bounds.within(contents(text).len());
    match text {
        Some(Text::Blob(blob)) if range.len() > MAX_COPIED => reply_shared(cx.reply, blob, range),
        _ => cx.reply.bulk(&contents(text)[range]),
    }
    Ok(())
}

fn setrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let offset = usize::try_from(integer(&args[2])?).or(Err(Error::Said("ERR offset is out of range")))?;
    if !args[3].is_empty() {
        return write(cx, &args[1], Some(offset), &args[3]);
    }
    let mut slot = cx.keys.slot(&args[1]);
    cx.reply.count(slot.string_len()?.unwrap_or(0));
    slot.touch_as_read();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn bounds_before_the_start_stand_for_the_first_byte_unless_reversed() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k hello\nGETRANGE k 0 -100\nGETRANGE k -50 -100"), "+OK $1 h $0");
        assert_eq!(rig.call("GETRANGE k -9223372036854775808 9223372036854775807"), "$5 hello");
    }

    #[test]
    fn a_string_grows_to_the_bulk_limit_and_no_further() {
        let mut rig = Rig::new("--proto-max-bulk-len 1mb");
        assert_eq!(rig.call("SETRANGE k 1048575 x\nSETRANGE k 9999999 ''"), ":1048576 :1048576");
        assert!(rig.call("APPEND k y").starts_with("-ERR string exceeds"));
        assert!(rig.call("SETRANGE other 9223372036854775807 y").starts_with("-ERR string exceeds"));
        assert_eq!(rig.call("SETRANGE other 5 ''\nEXISTS other"), ":0 :0");
    }

    #[test]
    fn a_long_range_is_sent_as_it_was_when_read() {
        let mut rig = Rig::new("");
        let replies = rig.call("SETRANGE k 999999 ab\nMULTI\nGETRANGE k 1 -2\nSETRANGE k 999999 z\nEXEC");
        assert!(replies.contains("$999999 \0") && replies.ends_with("\0a :1000001"));
    }
}
