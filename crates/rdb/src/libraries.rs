//! The payload of `FUNCTION DUMP`: the source of each library after an opcode, and then the footer of any payload.

use crate::encoding::{Atom, Reader, Stored, Writer};
use crate::error::{Result, ensure};
use crate::lzf::{Compressor, Inflater};
use crate::opcodes::LIBRARY;
use crate::payload::{Parts, WRITTEN_VERSION, seal};
use crate::{PayloadError, STEP_BYTES, Verifier};

/// What a source takes beyond its bytes.
const SOURCE_COST: usize = 64;

pub fn dump_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut payload, mut compressor) = (Vec::new(), Compressor::default());
    for source in sources {
        payload.push(LIBRARY);
        Writer::new(&mut payload).string(source, &mut compressor);
    }
    seal(payload, WRITTEN_VERSION)
}

/// The sources in a payload, which together may take `room` bytes.
pub fn restore_libraries(payload: &[u8], mut room: usize) -> Result<Vec<Vec<u8>>> {
    let mut verifier = Verifier::default();
    while !verifier.step(payload)? {}
    let (mut reader, mut sources) = (Reader { bytes: Parts::of(payload)?.contents, at: 0 }, Vec::new());
    while reader.at < reader.bytes.len() {
        ensure(reader.byte()? == LIBRARY)?;
        let mut reserve = |len: usize| {
            room = room.checked_sub(len.saturating_add(SOURCE_COST)).ok_or(PayloadError::TooLong)?;
            Result::Ok(())
        };
        sources.push(match reader.string()? {
            Stored::Plain(Atom::Bytes(range)) if !range.is_empty() => {
                reserve(range.len())?;
                reader.bytes[range].to_vec()
            }
            Stored::Plain(_) => return Err(PayloadError::BadFormat),
            Stored::Compressed { packed, len } => {
                reserve(len as usize)?;
                inflate(&reader.bytes[packed], len as usize).ok_or(PayloadError::BadFormat)?
            }
        });
    }
    Ok(sources)
}

fn inflate(packed: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut inflater = Inflater::default();
    inflater.start(packed, len)?;
    inflater.reserve()?;
    while !inflater.step(packed, STEP_BYTES)? {}
    Some(inflater.into_output())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_come_back_whole_within_their_room() {
        let sources = [b"short".to_vec(), b"long ".repeat(20_000)];
        let payload = dump_libraries(sources.iter().map(Vec::as_slice));
        let room = 100_005 + 2 * SOURCE_COST;
        assert_eq!(restore_libraries(&payload, room).unwrap(), sources);
        assert_eq!(restore_libraries(&payload, room - 1), Err(PayloadError::TooLong));
    }

    #[test]
    fn a_value_is_no_library() {
        assert_eq!(restore_libraries(&crate::dump_string(b"a"), 100), Err(PayloadError::BadFormat));
    }
}
