//! The driver that needs one system call for a whole round: each socket has a standing receive, and all sends are
//! submitted together. It needs Linux 6.1.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::SendFlags;
use socket2::Socket;

use super::receive_buffers::{self, ReceiveBuffers};
use super::{Driver, Event, Intake, Payload, place_for, send_now};

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;
const RESTARTS: usize = receive_buffers::COUNT as usize / 2;
/// Sockets with tokens below this are registered with the ring, which spares each send a shared reference count.
const REGISTERED: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Receive,
    AwaitInput,
    Send,
    AwaitRoom,
    Bell,
    Cancel,
}

/// What a completion belongs to. The generation tells a token's sockets apart.
#[derive(Clone, Copy)]
struct Tag {
    operation: Operation,
    generation: u16,
    token: usize,
}

impl Tag {
    fn pack(self) -> u64 {
        (self.token as u64) << 24 | u64::from(self.generation) << 8 | self.operation as u64
    }

    fn unpack(word: u64) -> Tag {
        use Operation::{AwaitInput, AwaitRoom, Bell, Cancel, Receive, Send};
        let operation = [Receive, AwaitInput, Send, AwaitRoom, Bell, Cancel][usize::from(word as u8)];
        Tag { operation, generation: (word >> 8) as u16, token: (word >> 24) as usize }
    }
}

#[derive(Default)]
struct Source {
    socket: Option<Socket>,
    generation: u16,
    intake: Intake,
    /// The kernel's receive or wait for input that has not ended, and whether it has a wait for room.
    receiving: Option<Operation>,
    awaiting_room: bool,
    ended: bool,
}

pub struct Uring {
    ring: IoUring,
    buffers: ReceiveBuffers,
    bell: RawFd,
    sources: Vec<Source>,
    /// Completions that came in while sends were being awaited.
    early: Vec<cqueue::Entry>,
    /// Sockets stay open until the entries that name them are submitted, or another socket could get their number.
    closing: Vec<Socket>,
    /// Tokens whose receive ended for want of a buffer. Only as many start again at once as can get one.
    starved: VecDeque<usize>,
}

fn build() -> io::Result<(IoUring, ReceiveBuffers)> {
    let mut builder = IoUring::builder();
    let ring = builder
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_submit_all()
        .setup_cqsize(COMPLETIONS)
        .build(SUBMISSIONS)?;
    ring.submitter().register_files_sparse(REGISTERED as u32)?;
    let buffers = ReceiveBuffers::register(&ring)?;
    Ok((ring, buffers))
}

impl Uring {
    /// Whether the kernel, and any sandbox, allow all that this driver needs.
    pub fn probe() -> io::Result<()> {
        build().map(drop)
    }

    fn descriptor(&self, token: usize) -> Fd {
        Fd(self.sources[token].socket.as_ref().expect("the token is open").as_raw_fd())
    }

    /// Puts a socket, or with -1 none, into the ring's table.
    fn register(&self, token: usize, descriptor: RawFd) -> io::Result<()> {
        if token < REGISTERED {
            self.ring.submitter().register_files_update(token as u32, &[descriptor])?;
        }
        Ok(())
    }

    fn tag(&self, operation: Operation, token: usize) -> u64 {
        Tag { operation, generation: self.sources.get(token).map_or(0, |source| source.generation), token }.pack()
    }

    /// # Safety
    ///
    /// Memory that the entry points to must stay as it is until the entry completes.
    unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: The caller's promise.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter(0, None);
            self.early.extend(self.ring.completion());
        }
    }

    /// Starts an operation that points to no memory.
    fn start(&mut self, operation: Operation, token: usize) {
        let entry = match operation {
            Operation::Receive => {
                self.sources[token].receiving = Some(operation);
                match self.sources[token].intake {
                    Intake::Once(limit) => {
                        let receive = opcode::Recv::new(self.descriptor(token), std::ptr::null_mut(), limit);
                        receive.buf_group(receive_buffers::GROUP).build().flags(squeue::Flags::BUFFER_SELECT)
                    }
                    _ => opcode::RecvMulti::new(self.descriptor(token), receive_buffers::GROUP).build(),
                }
            }
            Operation::AwaitInput => {
                self.sources[token].receiving = Some(operation);
                opcode::PollAdd::new(self.descriptor(token), PollFlags::IN.bits().into()).build()
            }
            Operation::AwaitRoom => {
                self.sources[token].awaiting_room = true;
                opcode::PollAdd::new(self.descriptor(token), PollFlags::OUT.bits().into()).build()
            }
            Operation::Bell => opcode::PollAdd::new(Fd(self.bell), PollFlags::IN.bits().into()).multi(true).build(),
            Operation::Send | Operation::Cancel => unreachable!("these take arguments"),
        };
        // SAFETY: The entry points to no memory.
        unsafe { self.push(entry.user_data(self.tag(operation, token))) };
    }

    /// Starts a receive if the token is being read and has none.
    fn resume(&mut self, token: usize) {
        match self.sources[token] {
            Source { intake: Intake::Paused, .. } | Source { receiving: Some(_), .. } | Source { ended: true, .. } => {}
            Source { intake: Intake::Signal, .. } => self.start(Operation::AwaitInput, token),
            _ => self.start(Operation::Receive, token),
        }
    }

    fn cancel(&mut self, operation: Operation, token: usize) {
        let entry = opcode::AsyncCancel::new(self.tag(operation, token)).build();
        // SAFETY: The entry points to no memory.
        unsafe { self.push(entry.user_data(self.tag(Operation::Cancel, token))) };
    }

    /// Submits, and waits for so many completions or for the timeout.
    fn enter(&mut self, completions: usize, timeout: Option<Duration>) {
        let outcome = match timeout.map(Timespec::from) {
            // The library would arm a timer even for no time at all, which is slow in a virtual machine.
            Some(_) if timeout == Some(Duration::ZERO) => {
                let (pending, flags) = (self.ring.submission().len() as u32, EnterFlags::GETEVENTS.bits());
                // SAFETY: These flags take no argument.
                unsafe { self.ring.submitter().enter::<()>(pending, 0, flags, None) }
            }
            Some(timeout) => self.ring.submitter().submit_with_args(completions, &SubmitArgs::new().timespec(&timeout)),
            None => self.ring.submit_and_wait(completions),
        };
        match outcome.map_err(|error| Errno::from_io_error(&error)) {
            Ok(_) | Err(Some(Errno::TIME | Errno::INTR | Errno::BUSY | Errno::AGAIN)) => {}
            Err(error) => panic!("cannot enter the ring: {error:?}"),
        }
        if !self.closing.is_empty() && self.ring.submission().is_empty() {
            self.closing.clear();
        }
    }

    fn outcome(&mut self, token: usize, outcome: io::Result<usize>) -> (usize, io::Result<usize>) {
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.start(Operation::AwaitRoom, token);
        }
        (token, outcome)
    }

    /// Returns whether it was the bell.
    fn complete(&mut self, completion: &cqueue::Entry, report: &mut impl FnMut(usize, Event<&mut [u8]>)) -> bool {
        let (Tag { operation, generation, token }, result) = (Tag::unpack(completion.user_data()), completion.result());
        let is_last = !cqueue::more(completion.flags());
        let is_current = self.sources.get(token).is_some_and(|source| source.generation == generation);
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            let deliver = |bytes: &mut [u8]| {
                if is_current && !bytes.is_empty() {
                    self.sources[token].intake.note_read();
                    report(token, Event::Received(bytes));
                }
            };
            // SAFETY: Each completion is seen once.
            unsafe { self.buffers.consume(id, result.max(0) as usize, deliver) };
        }
        match operation {
            Operation::Receive if is_current && is_last => {
                let source = &mut self.sources[token];
                let is_passing = [Errno::NOBUFS, Errno::CANCELED].iter().any(|errno| errno.raw_os_error() == -result);
                (source.receiving, source.ended) = (None, result <= 0 && !is_passing);
                if source.ended {
                    report(token, if result == 0 { Event::Ended } else { Event::Failed });
                } else if -result == Errno::NOBUFS.raw_os_error() {
                    self.starved.push_back(token);
                } else {
                    self.resume(token);
                }
            }
            Operation::AwaitInput if is_current => {
                let source = &mut self.sources[token];
                source.receiving = None;
                if source.intake == Intake::Signal && -result != Errno::CANCELED.raw_os_error() {
                    source.intake = Intake::Paused;
                    report(token, Event::Readable);
                }
                self.resume(token);
            }
            Operation::AwaitRoom if is_current => {
                self.sources[token].awaiting_room = false;
                report(token, Event::Writable);
            }
            Operation::Bell if is_last => self.start(Operation::Bell, 0),
            _ => {}
        }
        operation == Operation::Bell
    }
}

impl Driver for Uring {
    fn new(bell: BorrowedFd<'_>) -> io::Result<Uring> {
        let (ring, buffers) = build()?;
        let mut driver = Uring {
            ring,
            buffers,
            bell: bell.as_raw_fd(),
            sources: Vec::new(),
            early: Vec::new(),
            closing: Vec::new(),
            starved: VecDeque::new(),
        };
        driver.start(Operation::Bell, 0);
        Ok(driver)
    }

    fn add(&mut self, token: usize, socket: Socket) -> io::Result<()> {
        self.register(token, socket.as_raw_fd())?;
        place_for(&mut self.sources, token).socket = Some(socket);
        Ok(())
    }

    fn close(&mut self, token: usize) {
        let Source { receiving, awaiting_room, generation, .. } = self.sources[token];
        for operation in receiving.into_iter().chain(awaiting_room.then_some(Operation::AwaitRoom)) {
            self.cancel(operation, token);
        }
        self.register(token, -1).expect("the place is in the table");
        self.closing.extend(self.sources[token].socket.take());
        self.sources[token] = Source { generation: generation.wrapping_add(1), ..Source::default() };
    }

    fn release(&mut self, token: usize) -> Option<Socket> {
        // An entry that is not yet submitted may name the socket, which its next owner is free to close.
        let is_quiet = self.sources[token].receiving.is_none() && self.ring.submission().is_empty();
        let socket = self.sources[token].socket.take_if(|_| is_quiet)?;
        self.close(token);
        Some(socket)
    }

    fn set_intake(&mut self, token: usize, intake: Intake) {
        let source = &mut self.sources[token];
        let was = std::mem::replace(&mut source.intake, intake);
        // A wait for input may run on into a receive, and a single receive into anything but a pause.
        let must_end = intake == Intake::Paused || was == Intake::Freely && intake != was;
        if let Some(operation) = source.receiving.filter(|_| must_end) {
            self.cancel(operation, token);
        }
        self.resume(token);
    }

    fn read(&mut self, token: usize, room: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.sources[token].socket.as_ref().expect("the token is open").read_vectored(room)
    }

    fn send<'a, P: Payload + ?Sized + 'a>(
        &mut self,
        replies: impl Iterator<Item = (usize, &'a P)>,
        outcomes: &mut Vec<(usize, io::Result<usize>)>,
    ) {
        let (mut awaited, mut seen) = (0, self.early.len());
        for (token, reply) in replies {
            let Some(bytes) = reply.contiguous() else {
                let outcome = send_now(self.sources[token].socket.as_ref().expect("the token is open"), reply);
                outcomes.push(self.outcome(token, outcome));
                continue;
            };
            let (target, flags) = if token < REGISTERED {
                (Fd(token as RawFd), squeue::Flags::FIXED_FILE)
            } else {
                (self.descriptor(token), squeue::Flags::empty())
            };
            let send = opcode::Send::new(target, bytes.as_ptr(), bytes.len() as u32);
            let entry = send.flags((SendFlags::DONTWAIT | SendFlags::NOSIGNAL).bits() as i32).build().flags(flags);
            // SAFETY: The reply is borrowed for this whole call, which does not return until the send has completed.
            unsafe { self.push(entry.user_data(self.tag(Operation::Send, token))) };
            awaited += 1;
        }
        while awaited > 0 {
            let Some(completion) = self.early.get(seen) else {
                self.enter(awaited, None);
                self.early.extend(self.ring.completion());
                continue;
            };
            let (tag, result) = (Tag::unpack(completion.user_data()), completion.result());
            if tag.operation == Operation::Send {
                let outcome = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
                outcomes.push(self.outcome(tag.token, outcome));
                awaited -= 1;
            }
            seen += 1;
        }
        self.early.retain(|completion| Tag::unpack(completion.user_data()).operation != Operation::Send);
    }

    fn poll(&mut self, timeout: Duration, mut report: impl FnMut(usize, Event<&mut [u8]>)) -> bool {
        if self.early.is_empty() {
            self.enter(1, Some(if self.starved.is_empty() { timeout } else { Duration::ZERO }));
            self.early.extend(self.ring.completion());
        }
        // The kernel hands over about twenty receives in a call. Larger rounds cost less for each connection.
        if (16..48).contains(&self.early.len()) {
            self.enter(1, Some(Duration::ZERO));
            self.early.extend(self.ring.completion());
        }
        // Completions that come in meanwhile wait for the next call.
        let (mut rang, count) = (false, self.early.len());
        for index in 0..count {
            rang |= self.complete(&self.early[index].clone(), &mut report);
        }
        self.early.drain(..count);
        for _ in 0..self.starved.len().min(RESTARTS) {
            self.starved.pop_front().into_iter().for_each(|token| self.resume(token));
        }
        rang
    }
}
