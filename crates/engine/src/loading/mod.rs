//! Reading a snapshot into the keyspace, as a chore of every worker.
//!
//! Workers take turns at one scanner, which gives each a batch of records. Whoever finishes the last batch ends the
//! load. A load that fails never ends, so that nothing is served from a part of the data, or saved over the whole.

mod share;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::ErrorKind;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use rdb::{Batch, FileError, Scanner};
use store::UnixMillis;
use tracing::{info, warn};

use self::share::Share;
use crate::context::Step;
use crate::engine::Engine;
use crate::executor::{Executor, SLICE};
use crate::keyspace::Keyspace;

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
enum Cause {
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
}

/// Why the server cannot start from its file.
#[derive(Debug, thiserror::Error)]
#[error("cannot load {}: {cause}. The file has been left as it is", path.display())]
pub struct LoadError {
    path: PathBuf,
    cause: Cause,
}

/// What has become of the keys so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    loaded: u64,
    expired: u64,
    expired_fields: u64,
    empty: u64,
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
    reported: UnixMillis,
}

struct Load {
    path: PathBuf,
    size: u64,
    began: UnixMillis,
    source: Mutex<Source>,
    /// One for each worker.
    shares: Box<[Mutex<Share>]>,
    scanned: AtomicU64,
    /// The sum of the [`excess`] of the batches that workers have.
    buffered: AtomicUsize,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(crate) struct Loading {
    is_underway: AtomicBool,
    load: OnceLock<Load>,
    failure: OnceLock<LoadError>,
}

impl Loading {
    #[inline(always)]
    pub fn is_underway(&self) -> bool {
        self.is_underway.load(Acquire)
    }

    /// The fields of `INFO` that tell of loading.
    pub fn fields(&self, now: UnixMillis) -> Vec<(&'static str, String)> {
        let (is_underway, load) = (self.is_underway(), self.load.get());
        let mut fields = vec![("loading", u8::from(is_underway).to_string()), ("async_loading", "0".into())];
        if let Some(load) = load.filter(|_| is_underway) {
            let (scanned, seconds) = (load.scanned.load(Relaxed), now.since(load.began).max(0) as f64 / 1000.0);
            let left = seconds * (load.size - scanned) as f64 / (scanned + 1) as f64;
            fields.extend([
                ("loading_start_time", load.began.seconds().to_string()),
                ("loading_total_bytes", load.size.to_string()),
                ("loading_loaded_bytes", scanned.to_string()),
                ("loading_loaded_perc", format!("{:.2}", load.percent())),
                ("loading_eta_seconds", format!("{:.0}", if scanned == 0 { 1.0 } else { left.ceil() })),
            ]);
        }
        let tally = load.map(|load| *load.tally.lock()).unwrap_or_default();
        fields.push(("rdb_last_load_keys_expired", tally.expired.to_string()));
        fields.push(("rdb_last_load_keys_loaded", tally.loaded.to_string()));
        fields
    }
}

impl Engine {
    /// Has the workers load a file, if it exists. This must come before they start.
    pub fn load(&self, path: &Path) -> Result<(), LoadError> {
        let open = |file: File| {
            let size = file.metadata()?.len();
            Ok((Scanner::new(file, size)?, size))
        };
        let (scanner, size) = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(()),
            file => file.map_err(FileError::Io).and_then(open),
        }
        .map_err(|error| LoadError { path: path.into(), cause: error.into() })?;
        info!("Loading {}, of {size} bytes", path.display());
        let began = self.host.now();
        self.loading.load.get_or_init(|| Load {
            path: path.into(),
            size,
            began,
            source: Mutex::new(Source { scanner: Some(scanner), reported: began, ..Source::default() }),
            shares: (0..self.settings().threads).map(|_| Mutex::default()).collect(),
            scanned: AtomicU64::new(0),
            buffered: AtomicUsize::new(0),
            tally: Mutex::default(),
        });
        self.loading.is_underway.store(true, Release);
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
    pub(crate) fn load_some(&mut self) -> Step {
        let (engine, keys) = (self.engine, &mut self.keys);
        let Some(load) = engine.loading.load.get().filter(|_| engine.load_error().is_none()) else { return Step::Done };
        self.chores.stir(keys.now);
        load.step(keys).unwrap_or_else(|cause| {
            let cause = match cause {
                Cause::File(FileError::TooLarge(offset)) => {
                    Cause::TooLarge { bound: engine.machine.process_bound, offset }
                }
                cause => cause,
            };
            engine.loading.failure.get_or_init(|| LoadError { path: load.path.clone(), cause });
            engine.host.shut_down();
            Step::Done
        })
    }
}

/// The bytes by which a batch is longer than ordinary ones, which need no counting.
fn excess(batch: &Batch) -> usize {
    batch.size().saturating_sub(2 * BLOCK)
}

impl Load {
    fn percent(&self) -> f64 {
        self.scanned.load(Relaxed) as f64 * 100.0 / self.size as f64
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
            self.count(tally);
            self.buffered.fetch_sub(excess(&share.batch), Relaxed);
            source.busy -= 1;
            if source.scanner.is_none() || excess(&share.batch) > 0 {
                share.batch = Batch::default();
            }
            if source.scanner.is_none() && source.busy == 0 {
                self.finish(keys, mem::take(&mut source.libraries))?;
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
        self.scanned.store(scanner.offset(), Relaxed);
        // Counted before anything can fail, so that no other worker takes the load to be whole.
        source.busy += 1;
        source.scanner.take_if(|scanner| scanner.has_ended());
        let mut room = keys.engine.script_limit().saturating_sub(source.libraries.iter().map(Vec::len).sum());
        while let Some(library) = share.batch.take_library(room)? {
            room = room.saturating_sub(library.len());
            source.libraries.push(library);
        }
        share.begin(keys.shard_count());
        self.buffered.fetch_add(excess(&share.batch), Relaxed);
        if keys.now.since(source.reported) >= REPORT_MILLIS {
            source.reported = keys.now;
            info!("Loading: {:.0}% done, {} keys so far", self.percent(), self.tally.lock().loaded);
        }
        Ok(Step::More)
    }

    fn count(&self, more: Tally) {
        let mut tally = self.tally.lock();
        tally.loaded += more.loaded;
        tally.expired += more.expired;
        tally.expired_fields += more.expired_fields;
        tally.empty += more.empty;
    }

    fn finish(&self, keys: &Keyspace, libraries: Vec<Vec<u8>>) -> Result<(), Cause> {
        let engine = keys.engine;
        if !libraries.is_empty() {
            let added = engine.scripts.add_libraries(&libraries, keys);
            added.map_err(|error| Cause::Library(error.to_string().escape_debug().to_string()))?;
        }
        let Tally { loaded, expired, expired_fields, empty } = *self.tally.lock();
        info!(
            "Loaded {loaded} keys and {} libraries in {:.3} seconds. Left out {expired} expired keys, \
             {expired_fields} expired fields and {empty} empty keys",
            libraries.len(),
            engine.host.now().since(self.began) as f64 / 1000.0,
        );
        if keys.is_over_limit() {
            warn!("The data that was loaded is over maxmemory, so keys will be evicted or writes refused");
        }
        engine.loading.is_underway.store(false, Release);
        engine.host.wake_workers();
        Ok(())
    }
}
