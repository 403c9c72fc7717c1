//! The course of a load, from when commands are refused until they are served again: at the start, in a full sync, and
//! for `DEBUG`.

use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tracing::warn;

use super::{LoadError, Loaded, Loading, Manner};
use crate::engine::Engine;
use crate::replay::{Chunk, Feeder};

impl Loading {
    /// Has commands refused until [`Engine::end_load`]. False means that another load is underway.
    pub fn claim(&self) -> bool {
        !self.is_underway.swap(true, AcqRel)
    }
}

impl Engine {
    /// Has the workers load what the settings name, if it exists. This must come before they start.
    pub fn restore(&'static self) -> Result<(), LoadError> {
        let settings = self.settings();
        self.loading.claim();
        if !settings.appendonly {
            return self.restore_dump(&settings.dir.join(&settings.dbfilename));
        }
        if self.has_nothing_appended(&settings) {
            return self.restore_appended().map(|()| self.end_start(Ok(())));
        }
        self.announce_change();
        self.spawn("restore", || self.end_start(self.restore_appended()));
        Ok(())
    }

    pub(crate) fn restore_dump(&'static self, path: &Path) -> Result<(), LoadError> {
        self.loading.claim();
        if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            self.end_start(Ok(()));
            return Ok(());
        }
        let manner = Manner { keeps_dead: self.replication.is_replica(), has_sequel: false };
        self.begin_load(path, manner, move |loaded| {
            self.end_start(loaded.map(|loaded| loaded.position.into_iter().for_each(|it| self.resume_history(it))));
        })
    }

    /// A start that fails never ends, so that nothing is served from a part of the data, or saved over the whole.
    fn end_start(&'static self, outcome: Result<(), LoadError>) {
        match outcome {
            Ok(()) => {
                self.end_load();
                self.begin_following();
            }
            Err(failure) => self.fail_load(failure),
        }
    }

    pub(crate) fn fail_load(&self, failure: LoadError) {
        self.loading.failure.get_or_init(|| failure);
        self.host.shut_down();
    }

    /// For a thread of its own: has the workers load a snapshot, and waits for that.
    pub(crate) fn load_now(&'static self, path: &Path, manner: Manner) -> Result<Loaded, LoadError> {
        let (sender, receiver) = mpsc::channel();
        self.begin_load(path, manner, move |loaded| drop(sender.send(loaded)))?;
        receiver.recv().expect("every load ends")
    }

    /// For a thread that has claimed the load: stops all that follows the data, and removes the data.
    pub(crate) fn clear_for_load(&'static self) {
        self.settle();
        self.follow_appendonly();
        self.forget_history();
        self.saving.cancel_any();
        // A pass that has been cancelled still has to end.
        while self.snapshots.is_underway() || self.saving.is_busy() {
            thread::sleep(Duration::from_millis(1));
        }
        let feeder = Feeder::unlisted(self);
        feeder.send(Chunk { bytes: b"FLUSHALL SYNC\r\nFUNCTION FLUSH\r\n".into(), ..Chunk::default() });
        feeder.wait_long(true).expect("a flush needs no room");
    }

    pub(crate) fn end_load(&'static self) {
        let (limit, data) = (self.settings().maxmemory, self.statement().data as u64);
        if (1..data).contains(&limit) && !self.replication.is_replica() {
            warn!("The data that was loaded is over maxmemory, so keys will be evicted or writes refused");
        }
        self.loading.is_underway.store(false, Release);
        self.follow_appendonly();
        self.announce_change();
    }
}
