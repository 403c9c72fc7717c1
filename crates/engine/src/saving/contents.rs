//! What goes into the file: facts about the server, the functions, and then the keys as the snapshot yields them.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use collections::{Array, Contents, Hash, Kind, List, Set, Sorted, Stream};
use config::{EvictionPolicy, Settings};
use rdb::{FileOptions, FileWriter, Item, KeyHead, KeyUsage};
use store::{Lease, Recency, Value};

use super::Attempt;
use super::disk::Output;
use crate::commands::dump::{Pack, Sink};
use crate::engine::Engine;
use crate::snapshot::{Saved, Snapshot};
use crate::{PLIMSOLL_VERSION, REDIS_VERSION};

/// How soon a save that `rdb-key-save-delay` holds up notices that it is cancelled.
const DOZE: Duration = Duration::from_millis(5);

pub(super) fn write(
    engine: &Engine,
    settings: &Settings,
    mut snapshot: Snapshot,
    attempt: &Attempt,
    output: Output<'_>,
) -> io::Result<()> {
    let options = FileOptions { compresses: settings.rdbcompression, has_checksum: settings.rdbchecksum };
    let mut file = FileWriter::new(output, options)?;
    for (name, value) in [
        ("redis-ver", REDIS_VERSION),
        ("redis-bits", &usize::BITS.to_string()),
        ("ctime", &snapshot.instant.seconds().to_string()),
        ("used-mem", &engine.accounts.usage().data.max(0).to_string()),
        ("aof-base", "0"),
        ("plimsoll-ver", PLIMSOLL_VERSION),
    ] {
        file.aux(name.as_bytes(), value.as_bytes())?;
    }
    snapshot.libraries.iter().try_for_each(|source| file.library(source))?;

    let (mut selected, mut is_announced, mut count) = (None, vec![false; snapshot.databases.len()], 0);
    let evicts_the_idle = {
        use EvictionPolicy::{AllKeysLrm, AllKeysLru, VolatileLrm, VolatileLru};
        matches!(settings.maxmemory_policy, AllKeysLru | VolatileLru | AllKeysLrm | VolatileLrm)
    };
    while let Some(chunk) = snapshot.next_chunk() {
        attempt.check_wanted()?;
        // A key may have been read since the instant, so its stamp is judged by the present.
        let now = engine.host.now();
        let recency = engine.clock.recency(settings, now);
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
                Recency::Lru { .. } if evicts_the_idle => {
                    KeyUsage::IdleSeconds(engine.clock.idle_seconds(recency, stamp, now).unwrap_or(0) as u64)
                }
                Recency::Lru { .. } => KeyUsage::Unknown,
            };
            let is_lease = lifetime.lease != Lease::None;
            let head = KeyHead { name: key, deadline: lifetime.deadline.map(|at| at.0), is_lease, usage };
            match value {
                Value::String(text) => file.string(head, text.bytes())?,
                Value::Collection(contents) => write_collection(&mut file, head, contents)?,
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

fn write_collection(file: &mut FileWriter<Output<'_>>, head: KeyHead<'_>, contents: Contents<'_>) -> io::Result<()> {
    match contents.kind() {
        Kind::Hash => write_as::<Hash>(file, head, contents),
        Kind::Set => write_as::<Set>(file, head, contents),
        Kind::Sorted => write_as::<Sorted>(file, head, contents),
        Kind::List => write_as::<List>(file, head, contents),
        Kind::Stream => write_as::<Stream>(file, head, contents),
        Kind::Array => write_as::<Array>(file, head, contents),
    }
}

fn write_as<T: Pack>(file: &mut FileWriter<Output<'_>>, head: KeyHead<'_>, contents: Contents<'_>) -> io::Result<()> {
    let view = contents.view::<T>().expect("it is of that kind");
    file.collection(head, T::shape(view))?;
    let mut sink = FileSink { file, outcome: Ok(()) };
    T::pack(view, &mut T::Place::default(), &mut sink);
    sink.outcome
}

/// Takes items until one cannot be written.
struct FileSink<'a, 'b> {
    file: &'a mut FileWriter<Output<'b>>,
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
