//! Moving bytes between a worker's sockets and its connections, on io_uring or on epoll.

mod epoll;
mod receive_buffers;
mod uring;

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use resp::Reply;
use rustix::net::SendFlags;
use socket2::Socket;

pub use self::epoll::Epoll;
pub use self::uring::Uring;

/// The most that one connection sends in a turn, which takes the kernel about a millisecond.
const MAX_SEND: usize = 4 << 20;
const MAX_SEND_PIECES: usize = 64;

pub enum Event<Bytes> {
    Received(Bytes),
    /// The answer to [`Intake::Signal`]. All earlier input has been reported.
    Readable,
    /// Something has arrived that gives nothing to read yet, such as a part of a TLS record.
    Progress,
    /// The peer will send no more.
    Ended,
    Failed,
    /// A socket that would take no more has room again.
    Writable,
}

impl<Bytes> Event<Bytes> {
    #[inline(always)]
    pub fn map<Other>(self, convert: impl FnOnce(Bytes) -> Other) -> Event<Other> {
        match self {
            Event::Received(bytes) => Event::Received(convert(bytes)),
            Event::Readable => Event::Readable,
            Event::Progress => Event::Progress,
            Event::Ended => Event::Ended,
            Event::Failed => Event::Failed,
            Event::Writable => Event::Writable,
        }
    }
}

/// How a socket is read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Intake {
    #[default]
    Paused,
    /// One read of at most so many bytes, and then a pause.
    Once(u32),
    /// One [`Event::Readable`], and then a pause for [`Driver::read`].
    Signal,
    Freely,
}

impl Intake {
    #[inline]
    fn note_read(&mut self) {
        if let Intake::Once(_) = self {
            *self = Intake::Paused;
        }
    }
}

/// Bytes to send.
pub trait Payload {
    /// All of them, if they lie together.
    fn contiguous(&self) -> Option<&[u8]>;

    fn pieces(&self) -> impl Iterator<Item = &[u8]>;
}

impl Payload for Reply {
    #[inline]
    fn contiguous(&self) -> Option<&[u8]> {
        Reply::contiguous(self)
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.unsent()
    }
}

impl Payload for [u8] {
    fn contiguous(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self)
    }
}

pub trait Driver: Sized {
    /// [`Self::poll`] also waits for `bell`, which must outlive the driver.
    fn new(bell: BorrowedFd<'_>) -> io::Result<Self>;

    /// Takes a non-blocking socket, which is not read until [`Self::set_intake`] says so.
    fn add(&mut self, token: usize, socket: Socket) -> io::Result<()>;

    fn close(&mut self, token: usize);

    /// Gives up a socket that is no longer being read, unless some of its input has yet to be reported.
    fn release(&mut self, token: usize) -> Option<Socket>;

    /// What the kernel has already handed over may still arrive.
    fn set_intake(&mut self, token: usize, intake: Intake);

    /// Reads without waiting, from a socket that is paused after [`Event::Readable`].
    fn read(&mut self, token: usize, room: &mut [IoSliceMut<'_>]) -> io::Result<usize>;

    /// Sends what each socket takes without waiting, and lists the outcomes. [`Event::Writable`] follows `WouldBlock`.
    fn send<'a, P: Payload + ?Sized + 'a>(
        &mut self,
        replies: impl Iterator<Item = (usize, &'a P)>,
        outcomes: &mut Vec<(usize, io::Result<usize>)>,
    );

    /// Waits up to `timeout` for something to happen, and reports it. Returns whether the bell rang.
    fn poll(&mut self, timeout: Duration, report: impl FnMut(usize, Event<&mut [u8]>)) -> bool;
}

/// Sends with a system call of its own.
fn send_now(socket: &Socket, reply: &(impl Payload + ?Sized)) -> io::Result<usize> {
    if let Some(bytes) = reply.contiguous() {
        return Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)?);
    }
    let (mut slices, mut room) = ([IoSlice::new(&[]); MAX_SEND_PIECES], MAX_SEND);
    for (slice, bytes) in slices.iter_mut().zip(reply.pieces()) {
        *slice = IoSlice::new(&bytes[..bytes.len().min(room)]);
        room -= slice.len();
    }
    socket.send_vectored_with_flags(&slices, SendFlags::NOSIGNAL.bits() as i32)
}

/// The place for a token in a list that is indexed by them.
pub fn place_for<T: Default>(list: &mut Vec<T>, token: usize) -> &mut T {
    if token >= list.len() {
        list.resize_with(token + 1, T::default);
    }
    &mut list[token]
}
