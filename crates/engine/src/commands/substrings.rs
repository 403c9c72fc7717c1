//! Reading and writing parts of strings.

use pages::Text;
use resp::Args;

use super::arguments::{Bounds, integer, longest_string};
use super::strings::frozen::reply_shared;
use crate::command::{Command, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::keyspace::{Expiry, Slot};

/// A range up to this long is copied into the reply, since sharing it could make a writer copy the whole string.
const MAX_COPIED: usize = 512 * 1024;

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

fn write_at(slot: &mut Slot<'_, '_>, offset: usize, bytes: &[u8], longest: usize) -> Outcome {
    let end = offset + bytes.len();
    if end > longest {
        return Err(Error::Said("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    slot.edit(offset..end, |part| part.copy_from_slice(bytes))
}

fn append(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let longest = longest_string(cx);
    let mut slot = cx.keys.slot(&args[1]);
    match slot.string()?.map(|text| text.len()) {
        Some(len) => write_at(&mut slot, len, &args[2], longest)?,
        None => slot.set(&args[2], Expiry::Never)?,
    }
    cx.reply.count(contents(slot.string()?).len());
    Ok(())
}

fn strlen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(contents(cx.keys.read_string(&args[1])?).len());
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
    let longest = longest_string(cx);
    let mut slot = cx.keys.slot(&args[1]);
    slot.string()?;
    if !args[3].is_empty() {
        write_at(&mut slot, offset, &args[3], longest)?;
    } else {
        slot.touch_as_read();
    }
    cx.reply.count(contents(slot.string()?).len());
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
