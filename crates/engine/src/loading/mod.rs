//! Reading a snapshot into the keyspace, as a chore of every worker.
//!
//! Workers take turns at one scanner, which gives each a batch of records. Whoever finishes the last batch ends the
//! load.

mod course;
mod share;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, mem};

use parking_lot::Mutex;
use rdb::{Batch, FileError, Scanner};
use store::{Db, UnixMillis};
use tracing::info;

use self::share::Share;
use crate::context::Step;
use crate::engine::Engine;
use crate::executor::{Executor, SLICE};
use crate::keyspace::Keyspace;
use crate::replay::Flaw;
use crate::replication::Position;

const BLOCK: usize = Scanner::<File>::BLOCK;
/// A collection is read whole, which leaves the scanner to other workers, if it takes no more than this part of the
/// memory that is left.
const WHOLE_VALUE_SHARE: usize = 8;
const BORROWED_SHARE: usize = 10;
/// How often the log tells of progress.
const REPORT_MILLIS: i64 = 2000;
/// The longest that a worker waits for its turn at the scanner before it looks at its sockets.
const PATIENCE: Duration = SLICE.saturating_mul(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("it has keys in database {db}, at offset {offset}, but 'databases' is {databases}")]
    Database { db: u64, databases: u32, offset: u64 },
    #[error("it holds the key '{key}' of database {db} twice, once at offset {offset}")]
    Duplicate { key: String, db: u64, offset: u64 },
    #[error("a library of functions in it does not load: {0}")]
    Library(String),
    #[error("it is too large for the {bound} bytes of memory that the process may use, from offset {offset} on")]
    TooLarge { bound: u64, offset: u64 },
    #[error(transparent)]
    Commands(#[from] Flaw),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

/// Why the server cannot start from its file.
#[derive(Debug, thiserror::Error)]
#[error("cannot load {}: {cause}. The file has been left as it is", path.display())]
pub struct LoadError {
    path: PathBuf,
    cause: Cause,
}

impl LoadError {
    pub(crate) fn new(path: &Path, cause: impl Into<Cause>) -> LoadError {
        LoadError { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.cause
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// What follows the snapshot may renew a key that has expired, and otherwise says when it goes.
    pub keeps_dead: bool,
    /// Commands may follow in the same file.
    pub has_sequel: bool,
}

#[derive(Default)]
pub(crate) struct Loaded {
    /// Where the snapshot ends in the file.
    pub end: u64,
    /// Where it stands in a replication stream, if it says so and nothing has been left out.
    pub position: Option<Position>,
    pub stream_db: Option<Db>,
}

type Ending = Box<dyn FnOnce(Result<Loaded, LoadError>) + Send>;

/// What has become of the keys so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    loaded: u64,
    expired: u64,
    expired_fields: u64,
    empty: u64,
}

impl Tally {
    fn add(&mut self, more: Tally) {
        self.loaded += more.loaded;
        self.expired += more.expired;
        self.expired_fields += more.expired_fields;
        self.empty += more.empty;
    }
}

/// What workers use one at a time.
#[derive(Default)]
struct Source {
    /// Until the file has ended.
    scanner: Option<Scanner<File>>,
    /// How many workers have a batch.
    busy: usize,
    /// The worker that has had the first fragments of a value, and must get the rest.
    reserved: Option<usize>,
    /// They are run only once the checksum has passed.
    libraries: Vec<Vec<u8>>,
    /// Once the file has ended.
    loaded: Loaded,
}

struct Load {
    path: PathBuf,
    size: u64,
    began: UnixMillis,
    keeps_dead: bool,
    /// Whoever takes it ends the load.
    ending: Mutex<Option<Ending>>,
    source: Mutex<Source>,
    /// One for each worker.
    shares: Box<[Mutex<Share>]>,
    /// The sum of the [`excess`] of the batches that workers have.
    buffered: AtomicUsize,
}

/// How far the file that is being read has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    began: UnixMillis,
    reported: UnixMillis,
    read: u64,
    size: u64,
}

impl Progress {
    fn percent(self) -> f64 {
        self.read as f64 * 100.0 / self.size.max(1) as f64
    }
}

#[derive(Default)]
pub(crate) struct Loading {
    is_underway: AtomicBool,
    /// The snapshot that workers are reading, if they are.
    load: Mutex<Option<Arc<Load>>>,
    progress: Mutex<Progress>,
    /// Of the last snapshot.
    tally: Mutex<Tally>,
    failure: OnceLock<LoadError>,
}

impl Loading {
    #[inline(always)]
    pub fn is_underway(&self) -> bool {
        self.is_underway.load(Acquire)
    }

    pub fn note_progress(&self, read: u64, size: u64, now: UnixMillis) {
        let mut progress = self.progress.lock();
        if size != progress.size || read < progress.read {
            (progress.began, progress.reported) = (now, now);
        }
        (progress.read, progress.size) = (read, size);
        if now.since(progress.reported) >= REPORT_MILLIS {
            progress.reported = now;
            info!("Loading: {:.0}% done", progress.percent());
        }
    }

    /// The fields of `INFO` that tell of loading.
    pub fn fields(&self, now: UnixMillis) -> Vec<(&'static str, String)> {
        let (is_underway, progress) = (self.is_underway(), *self.progress.lock());
        let mut fields = vec![("loading", u8::from(is_underway).to_string()), ("async_loading", "0".into())];
        if is_underway {
            let Progress { began, read, size, .. } = progress;
            let left = now.since(began).max(0) as f64 / 1000.0 * size.saturating_sub(read) as f64 / (read + 1) as f64;
            fields.extend([
                ("loading_start_time", began.seconds().to_string()),
                ("loading_total_bytes", size.to_string()),
                ("loading_loaded_bytes", read.to_string()),
                ("loading_loaded_perc", format!("{:.2}", progress.percent())),
                ("loading_eta_seconds", format!("{:.0}", if read == 0 { 1.0 } else { left.ceil() })),
            ]);
        }
        let tally = *self.tally.lock();
        fields.push(("rdb_last_load_keys_expired", tally.expired.to_string()));
        fields.push(("rdb_last_load_keys_loaded", tally.loaded.to_string()));
        fields
    }
}

impl Engine {
    /// Has the workers load a snapshot. `ending` is called by one of them, unless this fails.
    fn begin_load(
        &self,
        path: &Path,
        manner: Manner,
        ending: impl FnOnce(Result<Loaded, LoadError>) + Send + 'static,
    ) -> Result<(), LoadError> {
        let open = |file: File| {
            let size = file.metadata()?.len();
            Ok((Scanner::new(file, size)?, size))
        };
        let opened = File::open(path).map_err(FileError::Io).and_then(open);
        let (mut scanner, size) = opened.map_err(|error| LoadError::new(path, error))?;
        if manner.has_sequel {
            scanner.expect_sequel();
        }
        info!("Loading {}, of {size} bytes", path.display());
        let began = self.host.now();
        self.loading.note_progress(0, size, began);
        *self.loading.tally.lock() = Tally::default();
        *self.loading.load.lock() = Some(Arc::new(Load {
            path: path.into(),
            size,
            began,
            keeps_dead: manner.keeps_dead,
            ending: Mutex::new(Some(Box::new(ending))),
            source: Mutex::new(Source { scanner: Some(scanner), ..Source::default() }),
            shares: (0..self.settings().threads).map(|_| Mutex::default()).collect(),
            buffered: AtomicUsize::new(0),
        }));
        self.announce_change();
        Ok(())
    }

    pub fn is_loading(&self) -> bool {
        self.loading.is_underway()
    }

    /// Why the engine has asked its host to shut down, if a load is the reason.
    pub fn load_error(&self) -> Option<&LoadError> {
        self.loading.failure.get()
    }
}

impl Executor {
    /// `None` means that no snapshot is being read.
    pub(crate) fn load_some(&mut self) -> Option<Step> {
        let (engine, keys) = (self.engine, &mut self.keys);
        let load = engine.loading.is_underway().then(|| engine.loading.load.lock().clone()).flatten()?;
        self.chores.stir(keys.now);
        if load.keeps_dead {
            keys.admit_dead();
        }
        Some(load.step(keys).unwrap_or_else(|cause| {
            let cause = match cause {
                Cause::File(FileError::TooLarge(offset)) => {
                    Cause::TooLarge { bound: engine.machine.process_bound, offset }
                }
                cause => cause,
            };
            load.end(keys, Err(LoadError::new(&load.path, cause)));
            Step::Done
        }))
    }
}

fn loaded_by(scanner: &Scanner<File>) -> Loaded {
    let [id, offset, db] = scanner.replication_facts();
    let number = |text: Option<&[u8]>| u64::try_from(resp::parse_i64(text?)?).ok().filter(|&number| number < 1 << 62);
    let stream_db = number(db).and_then(|db| db.try_into().ok());
    let id = id.filter(|id| id.len() == 40 && id.iter().all(u8::is_ascii_alphanumeric)).map(String::from_utf8_lossy);
    let position =
        id.zip(number(offset)).zip(stream_db).map(|((id, offset), db)| Position { id: id.into(), offset, db });
    Loaded { end: scanner.offset(), position, stream_db }
}

/// The bytes by which a batch is longer than ordinary ones, which need no counting.
fn excess(batch: &Batch) -> usize {
    batch.size().saturating_sub(2 * BLOCK)
}

impl Load {
    fn end(&self, keys: &mut Keyspace, outcome: Result<Loaded, LoadError>) {
        if let Some(ending) = self.ending.lock().take() {
            *keys.engine.loading.load.lock() = None;
            ending(outcome);
            keys.refresh_settings();
        }
    }

    /// The memory that is left for data and batches.
    fn room(&self, keys: &Keyspace) -> usize {
        (keys.room_to_load().max(0) as usize).saturating_sub(self.buffered.load(Relaxed))
    }

    fn step(&self, keys: &mut Keyspace) -> Result<Step, Cause> {
        let share = &mut *self.shares[keys.worker].lock();
        let step = share.step(keys, self.room(keys))?;
        if step != Step::Done {
            return Ok(step);
        }
        let Some(mut source) = self.source.try_lock_for(PATIENCE) else { return Ok(Step::Blocked) };
        if let Some(tally) = share.hand_in() {
            keys.books.publish();
            keys.engine.loading.tally.lock().add(tally);
            self.buffered.fetch_sub(excess(&share.batch), Relaxed);
            source.busy -= 1;
            if source.scanner.is_none() || excess(&share.batch) > 0 {
                share.batch = Batch::default();
            }
            if source.scanner.is_none() && source.busy == 0 {
                self.finish(keys, mem::take(&mut source))?;
                return Ok(Step::More);
            }
        }
        self.scan(&mut source, share, keys)
    }

    /// Gives a worker its next batch, which is empty while a long record is being read.
    fn scan(&self, source: &mut Source, share: &mut Share, keys: &Keyspace) -> Result<Step, Cause> {
        let Some(scanner) = &mut source.scanner else {
            *share = Share::default();
            return Ok(Step::Done);
        };
        if source.reserved.is_some_and(|worker| worker != keys.worker) {
            return Ok(Step::Blocked);
        }
        let room = self.room(keys);
        // A long record that cannot be cut is in memory twice: as it was read, and as its value. The first may borrow
        // what is kept for clients.
        let borrowed = scanner.wanted().min(keys.engine.machine.process_bound as usize / BORROWED_SHARE);
        if room + borrowed < scanner.wanted().saturating_mul(2) {
            return if source.busy > 0 { Ok(Step::Blocked) } else { Err(FileError::TooLarge(scanner.offset()).into()) };
        }
        scanner.step(&mut share.batch, room / WHOLE_VALUE_SHARE)?;
        if let Some(last) = share.batch.records.last() {
            source.reserved = last.goes_on.then_some(keys.worker);
        }
        keys.engine.loading.note_progress(scanner.offset(), self.size, keys.now);
        // Counted before anything can fail, so that no other worker takes the load to be whole.
        source.busy += 1;
        if let Some(scanner) = source.scanner.take_if(|scanner| scanner.has_ended()) {
            source.loaded = loaded_by(&scanner);
        }
        let mut room = keys.engine.script_limit().saturating_sub(source.libraries.iter().map(Vec::len).sum());
        while let Some(library) = share.batch.take_library(room)? {
            room = room.saturating_sub(library.len());
            source.libraries.push(library);
        }
        share.begin(keys.shard_count());
        self.buffered.fetch_add(excess(&share.batch), Relaxed);
        Ok(Step::More)
    }

    fn finish(&self, keys: &mut Keyspace, Source { libraries, loaded: mut whole, .. }: Source) -> Result<(), Cause> {
        let engine = keys.engine;
        if !libraries.is_empty() {
            let added = engine.scripts.add_libraries(&libraries, keys);
            added.map_err(|error| Cause::Library(error.to_string().escape_debug().to_string()))?;
        }
        let Tally { loaded, expired, expired_fields, empty } = *engine.loading.tally.lock();
        info!(
            "Loaded {loaded} keys and {} libraries in {:.3} seconds. Left out {expired} expired keys, \
             {expired_fields} expired fields and {empty} empty keys",
            libraries.len(),
            engine.host.now().since(self.began) as f64 / 1000.0,
        );
        whole.position.take_if(|_| expired + expired_fields > 0);
        self.end(keys, Ok(whole));
        Ok(())
    }
}
