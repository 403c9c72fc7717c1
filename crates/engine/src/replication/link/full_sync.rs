//! Replacing the data with the primary's.
//!
//! The snapshot is received into a file and checked from end to end before the old data goes. So a cut link or a
//! damaged transfer costs nothing, and there need not be room for both.

use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use rdb::{Batch, Scanner};
use tracing::{info, warn};

use super::line::Line;
use super::{Link, refusal};
use crate::loading::Manner;
use crate::replication::{LinkPhase, Position};
use crate::saving::{failure, rename_synced};

const BLOCK: usize = 256 * 1024;
const MARK: usize = 40;
const KEEPALIVE: Duration = Duration::from_millis(500);

/// A path whose file is removed in the end, unless it has been moved.
struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Returns the position with its database.
pub(super) fn run(link: Link, line: &mut Line, position: Position) -> io::Result<Position> {
    link.note(|upstream| (upstream.phase, upstream.expected, upstream.received) = (LinkPhase::Sync, None, 0))?;
    let header = line.read_reply()?;
    let path = Temporary(link.engine.settings().dir.join(format!("temp-{}-{}.rdb", process::id(), link.number)));
    let mut file = File::create(&path.0).map_err(failure("making", &path.0))?;
    let size = receive(link, line.patiently(), &header, &mut file)?;
    info!("Received the primary's snapshot, of {size} bytes");
    thread::scope(|scope| {
        let (done, outcome) = mpsc::channel();
        thread::Builder::new()
            .name("adopt".into())
            .spawn_scoped(scope, move || done.send(adopt(link, &path.0, size, position)))?;
        loop {
            match outcome.recv_timeout(KEEPALIVE) {
                Err(RecvTimeoutError::Timeout) => line.send_newline(),
                outcome => return outcome.map_err(io::Error::other)?,
            }
        }
    })
}

fn receive(link: Link, source: &mut impl BufRead, header: &[u8], file: &mut File) -> io::Result<u64> {
    let mark = header.strip_prefix(b"$EOF:").filter(|mark| mark.len() == MARK);
    let expected = header.strip_prefix(b"$").and_then(resp::parse_i64).and_then(|len| u64::try_from(len).ok());
    if mark.is_none() && expected.is_none() {
        return Err(refusal("PSYNC", header));
    }
    let (mut source, mut block, mut last) = (source.take(expected.unwrap_or(u64::MAX)), vec![0; BLOCK], Vec::new());
    let mut received = 0;
    while Some(received) != expected && Some(&last[..]) != mark {
        let count = Some(source.read(&mut block)?).filter(|&count| count > 0);
        let bytes = &block[..count.ok_or_else(|| io::Error::other("the snapshot was cut short"))?];
        file.write_all(bytes)?;
        last.extend(&bytes[bytes.len().saturating_sub(MARK)..]);
        last.drain(..last.len().saturating_sub(MARK));
        received += bytes.len() as u64;
        link.note(|upstream| (upstream.expected, upstream.received) = (expected, received))?;
    }
    let size = received - mark.map_or(0, |_| MARK as u64);
    file.set_len(size).map(|()| size)
}

/// Finds whatever can be told to stop a load without making one.
fn check(path: &Path, size: u64, databases: u32) -> Result<(), Box<dyn std::error::Error>> {
    let (mut scanner, mut batch) = (Scanner::new(File::open(path)?, size)?, Batch::default());
    while !scanner.has_ended() {
        scanner.step(&mut batch, BLOCK)?;
        if let Some(record) = batch.records.iter().find(|record| record.db >= databases.into()) {
            return Err(format!("it has keys in database {}, but 'databases' is {databases}", record.db).into());
        }
    }
    Ok(())
}

fn adopt(link: Link, path: &Path, size: u64, mut position: Position) -> io::Result<Position> {
    let (engine, settings) = (link.engine, link.engine.settings());
    check(path, size, settings.databases)
        .map_err(|cause| io::Error::other(format!("its snapshot is refused, and the old data stays: {cause}")))?;
    // The role does not change while data is loaded.
    if !link.change(|_| engine.loading.claim())? {
        return Err(io::Error::other("other data is being loaded"));
    }
    engine.clear_for_load();
    let loaded = engine.load_now(path, Manner { keeps_dead: true, has_sequel: false });
    match &loaded {
        Ok(loaded) => {
            position.db = loaded.stream_db.unwrap_or(0);
            _ = link.change(|state| state.reset(engine, Some(position.clone())));
            // After a crash, the old file would bring back data that no primary has.
            if !settings.save.is_empty() {
                let kept = File::open(path).and_then(|file| file.sync_all());
                let kept = kept.and_then(|()| rename_synced(path, &settings.dir.join(&settings.dbfilename)));
                _ = kept.inspect_err(|cause| warn!("Cannot keep the primary's snapshot: {cause}"));
            }
        }
        Err(_) => engine.clear_for_load(),
    }
    engine.end_load();
    loaded.map_err(|error| io::Error::other(format!("its snapshot does not load: {}", error.cause())))?;
    info!("The full sync has finished with success");
    Ok(position)
}
