//! The messages that wait for one connection.

use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::{Mutex, MutexGuard};
use resp::{Protocol, Reply};
use store::UnixMillis;

use crate::engine::Engine;

/// An emptied inbox keeps a buffer of up to this size, so that a trickle of messages allocates nothing.
const KEPT_BUFFER: usize = 4096;

#[derive(Default)]
pub(super) struct Mail {
    pub frames: Reply,
    /// Bytes in the clients' account.
    booked: usize,
    pub is_closed: bool,
    /// When a sender first found it so, since it was last emptied.
    pub over_soft_limit: Option<UnixMillis>,
    pub congested: Option<UnixMillis>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// The length of the frames, for reading without the lock.
    len: AtomicUsize,
    mail: Mutex<Mail>,
}

impl Inbox {
    #[inline(always)]
    pub fn has_mail(&self) -> bool {
        self.len() > 0
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.load(Acquire)
    }

    /// What it keeps allocated, alone or with others.
    pub fn memory(&self) -> usize {
        let mail = self.open();
        mail.booked.max(mail.frames.len())
    }

    #[inline]
    pub(super) fn open(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock()
    }

    /// Follows any change to the frames. Returns whether they take more memory.
    #[inline]
    pub(super) fn book(&self, mail: &mut Mail, engine: &Engine) -> bool {
        self.len.store(mail.frames.len(), Release);
        let memory = mail.frames.memory();
        let growth = memory as i64 - mem::replace(&mut mail.booked, memory) as i64;
        if growth != 0 {
            engine.accounts.clients.0.fetch_add(growth, Relaxed);
        }
        growth > 0
    }

    /// Whether its worker may be counted on to come round to it.
    pub(super) fn is_attended(&self, is_recent: impl FnOnce(UnixMillis) -> bool, engine: &Engine) -> bool {
        let mut mail = self.open();
        !mail.is_closed && is_recent(*mail.congested.get_or_insert_with(|| engine.host.now()))
    }

    pub(super) fn empty_into(&self, reply: &mut Reply, engine: &Engine) {
        let mut mail = self.open();
        reply.take_from(&mut mail.frames, KEPT_BUFFER);
        (mail.over_soft_limit, mail.congested) = (None, None);
        self.book(&mut mail, engine);
    }

    /// Follows a change of the connection's protocol. Its memory is booked when it is next written or emptied.
    #[cold]
    pub fn set_protocol(&self, protocol: Protocol) {
        let mut mail = self.open();
        mail.frames.respell_messages(protocol);
        self.len.store(mail.frames.len(), Release);
    }

    /// Drops what is waiting.
    pub fn discard(&self, engine: &Engine) {
        let mut mail = self.open();
        mail.frames.clear();
        self.book(&mut mail, engine);
    }

    /// Drops what is waiting, and all that comes later.
    pub fn close(&self, engine: &Engine) {
        self.open().is_closed = true;
        self.discard(engine);
    }
}
