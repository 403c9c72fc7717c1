//! Connections that this server makes to others. They block, so each is used by a thread of its own.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::Duration;

use resp::Reply;

use crate::client::Peer;

/// No status or error is longer.
const MAX_LINE: u64 = 64 * 1024;

/// An open connection, with TLS or without.
pub trait Wire: Read + Write + Send {
    /// Sets how long a read and a write may wait. A read that has failed with `WouldBlock` may be tried again.
    fn set_timeouts(&mut self, read: Duration, write: Duration) -> io::Result<()>;

    fn peer(&self) -> Peer;
}

pub(crate) fn send_command(wire: &mut (impl Write + ?Sized), words: &[&[u8]]) -> io::Result<()> {
    let mut request = Reply::default();
    request.array(words.len());
    words.iter().for_each(|word| request.bulk(word));
    request.unsent().try_for_each(|bytes| wire.write_all(bytes))?;
    wire.flush()
}

/// Reads a reply of one line, and leaves out its ending.
pub(crate) fn read_line(wire: &mut BufReader<impl Read>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    wire.take(MAX_LINE).read_until(b'\n', &mut line)?;
    line.pop_if(|last| *last == b'\n').ok_or(ErrorKind::UnexpectedEof)?;
    line.pop_if(|last| *last == b'\r');
    Ok(line)
}
