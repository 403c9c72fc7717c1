//! Work that waits for the disk, which a job leaves to a thread so that its worker goes on.

use std::thread::{self, JoinHandle};

use config::Drift;
use parking_lot::Mutex;

use crate::acl::Acl;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::{Error, Outcome};

pub(crate) type Work<T> = fn(&Engine) -> Outcome<T>;

pub(crate) struct Errand<T> {
    /// Held during the work. Others wait for it as jobs, not as threads, which a slow disk would let pile up.
    turn: &'static Mutex<()>,
    work: Work<T>,
    thread: Option<JoinHandle<Outcome<T>>>,
}

impl<T: Send + 'static> Errand<T> {
    pub fn new(turn: &'static Mutex<()>, work: Work<T>) -> Errand<T> {
        Errand { turn, work, thread: None }
    }

    /// The outcome, once. Until then the job should return [`crate::context::Step::Blocked`].
    pub fn poll(&mut self, cx: &Context<'_>) -> Option<Outcome<T>> {
        let (engine, turn, work) = (cx.engine, self.turn, self.work);
        let in_turn = move || {
            let _turn = turn.lock();
            work(engine)
        };
        // A transaction cannot be parked.
        if cx.keys.in_transaction {
            return Some(in_turn());
        }
        if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
            return Some(thread.join().expect("an errand does not panic"));
        }
        if self.thread.is_none() && !turn.is_locked() {
            match thread::Builder::new().name("errand".into()).spawn(in_turn) {
                Ok(thread) => self.thread = Some(thread),
                Err(error) => {
                    return Some(Err(Error::other(format_args!("can't start a thread for the disk: {error}"))));
                }
            }
        }
        None
    }
}

impl Errand<Drift> {
    /// Finds what a restart would change. It fails if the restart would.
    pub fn drift() -> Errand<Drift> {
        static READING: Mutex<()> = Mutex::new(());
        Errand::new(&READING, |engine| {
            let drift = engine.acl.lasting(&engine.settings()).drift(|restart| Acl::new(restart).map(drop));
            drift.map_err(|why| Error::other(format_args!("A restart would fail: {why}")))
        })
    }
}
