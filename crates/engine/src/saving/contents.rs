//! What goes into the file: facts about the server, the functions, and then the keys as the snapshot yields them.

use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use config::{EvictionPolicy, Settings};
use rdb::{FileOptions, FileWriter, Item, KeyHead, KeyUsage};
use store::{Inflater, Recency, Value};

use super::{Attempt, disk};
use crate::commands::dump::{Pack, Sink, for_kind};
use crate::engine::Engine;
use crate::replication::Position;
use crate::snapshot::{Saved, Snapshot};
use crate::{PLIMSOLL_VERSION, REDIS_VERSION};

/// How soon a save that `rdb-key-save-delay` holds up notices that it is cancelled.
const DOZE: Duration = Duration::from_millis(5);

/// A snapshot, and how it is to be written.
pub(super) struct Contents<'a> {
    pub engine: &'static Engine,
    pub settings: &'a Settings,
    pub attempt: &'a Attempt,
    pub snapshot: Snapshot,
    pub position: Option<Position>,
}

type File<'a> = FileWriter<&'a mut dyn Write>;

impl Contents<'_> {
    /// Replaces a file, and returns its size. It gets the oldest version that holds the data.
    pub fn save(self, path: &Path) -> io::Result<u64> {
        disk::replace(self.settings, path, self.attempt, |mut output| {
            let Some(header) = write(self, rdb::WRITTEN_VERSION, true, &mut output)? else { return Ok(()) };
            output.rewind().and_then(|()| output.write_all(&header))
        })
    }

    /// Writes what cannot be gone back to, so its version is one that holds all that the server has ever had.
    pub fn stream(self, has_keys: bool, output: &mut dyn Write) -> io::Result<()> {
        let version = self.engine.file_version.load(Relaxed);
        write(self, version, has_keys, output)?.map_or(Ok(()), |_| Err(io::Error::other("its version was too old")))
    }
}

fn write(contents: Contents<'_>, version: u16, has_keys: bool, output: &mut dyn Write) -> io::Result<Option<Vec<u8>>> {
    let Contents { engine, settings, attempt, mut snapshot, position } = contents;
    let options = FileOptions { compresses: settings.rdbcompression, has_checksum: settings.rdbchecksum, version };
    let mut file = FileWriter::new(output, options)?;
    for (name, value) in [
        ("redis-ver", REDIS_VERSION),
        ("redis-bits", &usize::BITS.to_string()),
        ("ctime", &snapshot.instant.seconds().to_string()),
        ("used-mem", &engine.accounts.usage().data.max(0).to_string()),
        ("aof-base", if attempt.is_rewrite() { "1" } else { "0" }),
        ("plimsoll-ver", PLIMSOLL_VERSION),
    ] {
        file.aux(name.as_bytes(), value.as_bytes())?;
    }
    let facts = position.map(|Position { id, offset, db }| [id, offset.to_string(), db.to_string()]);
    for (name, value) in rdb::REPLICATION_FIELDS.iter().zip(facts.iter().flatten()) {
        file.aux(name.as_bytes(), value.as_bytes())?;
    }
    snapshot.libraries.iter().try_for_each(|source| file.library(source))?;
    if !has_keys {
        return file.finish();
    }

    let (mut selected, mut is_announced, mut count) = (None, vec![false; snapshot.databases.len()], 0);
    let evicts_the_idle = {
        use EvictionPolicy::{AllKeysLrm, AllKeysLru, VolatileLrm, VolatileLru};
        matches!(settings.maxmemory_policy, AllKeysLru | VolatileLru | AllKeysLrm | VolatileLrm)
    };
    let mut inflater = Inflater::default();
    while let Some(chunk) = snapshot.next_chunk() {
        attempt.check_wanted()?;
        // A key may have been read since the instant, so its stamp is judged by the present.
        let now = engine.host.now();
        let recency = engine.clock.recency(settings, now, 0);
        for Saved { db, key, lifetime, stamp, value } in chunk.keys() {
            if selected.replace(db) != Some(db) {
                file.select(db.into());
                if let Ok(index) = snapshot.databases.binary_search_by_key(&db, |(db, _)| *db)
                    && !std::mem::replace(&mut is_announced[index], true)
                {
                    let census = snapshot.databases[index].1;
                    file.expect(census.keys as u64, census.volatile as u64);
                }
            }
            let usage = match recency {
                Recency::Lfu { .. } => KeyUsage::Frequency(recency.count(stamp)),
                _ if evicts_the_idle || recency.is_adaptive() => {
                    KeyUsage::IdleSeconds(engine.clock.idle_seconds(recency, stamp, now).unwrap_or(0) as u64)
                }
                _ => KeyUsage::Unknown,
            };
            let (is_lease, is_blessed) = (lifetime.lease.is_lock(), lifetime.is_blessed());
            let head = KeyHead { name: key, deadline: lifetime.deadline.map(|at| at.0), is_lease, is_blessed, usage };
            match value {
                Value::String(text) => file.string(head, text.bytes())?,
                Value::Compressed(compressed) => file.string(head, inflater.inflate(compressed))?,
                Value::Collection(contents) => for_kind!(contents.kind(), write_as(&mut file, head, contents))?,
            }
            count += 1;
            attempt.keys_written.store(count, Relaxed);
            if settings.rdb_key_save_delay != 0 {
                dawdle(settings.rdb_key_save_delay, count, attempt)?;
            }
        }
    }
    file.finish()
}

fn write_as<T: Pack>(file: &mut File<'_>, head: KeyHead<'_>, contents: collections::Contents<'_>) -> io::Result<()> {
    let view = contents.view::<T>().expect("it is of that kind");
    file.collection(head, T::shape(view))?;
    let mut sink = FileSink { file, outcome: Ok(()) };
    T::pack(view, &mut T::Place::default(), &mut sink);
    sink.outcome
}

/// Takes items until one cannot be written.
struct FileSink<'a, 'b> {
    file: &'a mut File<'b>,
    outcome: io::Result<()>,
}

impl Sink for FileSink<'_, '_> {
    #[inline]
    fn push(&mut self, item: Item<&[u8]>) -> Option<()> {
        self.file.push(item).map_err(|error| self.outcome = Err(error)).ok()
    }
}

/// Waits `delay` microseconds after a key. As in Redis, `-n` means one microsecond for every `n` keys.
#[cold]
fn dawdle(delay: i64, count: usize, attempt: &Attempt) -> io::Result<()> {
    let micros = u64::try_from(delay).unwrap_or_else(|_| (count as i64 % delay == 0).into());
    let end = Instant::now() + Duration::from_micros(micros);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        attempt.check_wanted()?;
        thread::sleep(left.min(DOZE));
    }
    Ok(())
}
