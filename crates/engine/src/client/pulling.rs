//! Reading from a connection that sends large commands, straight to where their arguments will stay.

use std::io::{self, IoSliceMut};
use std::os::fd::RawFd;

use super::{Connection, Status};
use crate::executor::Executor;
use crate::stats::Counter;

/// Enough to reach the length of the next large argument, and little enough to leave nearly all of that unread.
const GLIMPSE: usize = 1024;

/// What one read brought.
#[derive(Clone, Copy, Default)]
pub struct Pulled {
    pub bytes: usize,
    /// It took all that it had room for.
    pub is_full: bool,
    is_direct: bool,
}

impl Connection {
    /// The least that its next command is known to take, if only a part of that has been parsed.
    #[inline]
    pub fn awaited(&self) -> usize {
        self.input.progress.wanted() + self.input.large_len() + self.input.missing()
    }

    /// How much of a large argument it has yet to send.
    pub fn missing(&self) -> usize {
        self.input.missing()
    }

    pub fn descriptor(&self) -> RawFd {
        self.session.client.peer.descriptor
    }

    /// Whether it runs its input as that comes, and more may.
    #[inline]
    pub fn is_getting_on(&self) -> bool {
        matches!(self.status, Status::Idle | Status::Runnable) && !self.ended
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.session.replica.is_some()
    }
}

impl Executor {
    /// Does as [`Self::receive`] with what `read` gives, for an idle connection. `last` is its read before this one.
    pub fn pull(
        &mut self,
        connection: &mut Connection,
        last: Pulled,
        scratch: &mut [u8],
        read: impl FnOnce(&mut [IoSliceMut<'_>]) -> io::Result<usize>,
    ) -> io::Result<Pulled> {
        debug_assert_eq!(connection.status, Status::Idle);
        let missing = connection.input.missing();
        let room = connection.input.room();
        let (direct, rest) = (room.len(), if missing > 0 || last.is_direct { GLIMPSE } else { scratch.len() });
        let rest = &mut scratch[..if direct < missing { 0 } else { rest }];
        let bytes = read(&mut [IoSliceMut::new(room), IoSliceMut::new(rest)])?;

        let (pulled, direct) =
            (Pulled { bytes, is_full: bytes == direct + rest.len(), is_direct: missing > 0 }, direct.min(bytes));
        connection.input.note_filled(direct);
        self.count(Counter::InputBytes, direct as u64);
        let received = &connection.session.client.gauges.received;
        received.set(received.get() + direct);
        self.receive(connection, &rest[..bytes - direct]);
        Ok(pulled)
    }
}
