//! Starting from the append-only file, or beginning one.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use config::Settings;
use rdb::{FileOptions, FileWriter};
use tracing::{info, warn};

use super::Phase;
use super::manifest::{Directory, Manifest, Part};
use crate::engine::Engine;
use crate::loading::{Cause, LoadError, Manner};
use crate::replay::{Feeder, Flaw};
use crate::saving::sync_parent;

/// How many of the last places where a command could begin are tried, in telling a torn tail from damage.
const TRIED_STARTS: usize = 64;

fn at<E: Into<Cause>>(path: &Path) -> impl FnOnce(E) -> LoadError {
    move |cause| LoadError::new(path, cause)
}

impl Engine {
    /// Whether [`Self::restore_appended`] has nothing to load, and so needs no workers.
    pub(crate) fn has_nothing_appended(&self, settings: &Settings) -> bool {
        let paths = [&settings.appendfilename, &settings.dbfilename].map(|name| settings.dir.join(name));
        paths.iter().chain([&Directory::new(settings).manifest_path()]).all(|path| path.symlink_metadata().is_err())
    }

    /// Loads the file, or else the snapshot, and leaves the file open. No file is changed unless all has loaded.
    pub(crate) fn restore_appended(&'static self) -> Result<(), LoadError> {
        let settings = self.settings();
        let (directory, single) = (Directory::new(&settings), settings.dir.join(&settings.appendfilename));
        let listing = directory.manifest_path();
        let manifest = match directory.read().map_err(at(&listing))? {
            Some(manifest) => {
                let count = manifest.parts().count();
                for (number, part) in (1..).zip(manifest.parts()) {
                    // A Redis that was stopped while it moved its single file has left it where it was.
                    let path = Some(directory.path_of(part))
                        .filter(|path| path.exists() || part.name != settings.appendfilename);
                    self.replay_part(path.as_ref().unwrap_or(&single), number == count, &settings)?;
                }
                manifest
            }
            None if single.symlink_metadata().is_ok() => {
                self.replay_part(&single, true, &settings)?;
                Manifest {
                    base: Some(Part { name: settings.appendfilename.clone(), number: 1 }),
                    ..Manifest::default()
                }
            }
            None => self.begin_from_snapshot(&directory, &settings)?,
        };
        let open = || {
            directory.create()?;
            directory.write(&manifest)?;
            let base = manifest.base.as_ref().filter(|base| base.name == settings.appendfilename);
            if let Some(path) = base.map(|base| directory.path_of(base)).filter(|path| !path.exists()) {
                info!("Moving {} into {}", single.display(), directory.path.display());
                fs::rename(&single, &path).and_then(|()| sync_parent(&path)).and_then(|()| sync_parent(&single))?;
            }
            self.appending.at_length(|writer| {
                writer.resume(manifest)?;
                let mut status = self.appending.status.lock();
                status.base_size = writer.size();
                self.appending.size.store(writer.size(), Relaxed);
                self.enter(&mut status, Phase::On);
                io::Result::Ok(())
            })
        };
        open().map_err(at(&listing))
    }

    /// The base is a copy of the snapshot, so the first write is already safe.
    fn begin_from_snapshot(&'static self, directory: &Directory, settings: &Settings) -> Result<Manifest, LoadError> {
        let (dump, base) = (settings.dir.join(&settings.dbfilename), directory.next_base(&Manifest::default()));
        // Parts that have lost their manifest would be overwritten. Those that never had one do not hold the data.
        let has_data = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.starts_with(&format!("{}.", settings.appendfilename))
                && name != base.name
                && entry.metadata().is_ok_and(|it| it.len() > 0)
        };
        if !directory.has_draft()
            && let Some(stray) = fs::read_dir(&directory.path).into_iter().flatten().flatten().find(has_data)
        {
            return Err(LoadError::new(&stray.path(), Cause::Other("its manifest is missing".into())));
        }
        let has_dump = dump.symlink_metadata().is_ok();
        if has_dump {
            self.load_now(&dump, Manner { keeps_dead: true, has_sequel: false })?;
            info!("Beginning the append-only file with a copy of {}", dump.display());
        }
        let path = directory.path_of(&base);
        let write = || {
            directory.create()?;
            let mut file = File::create(&path)?;
            if has_dump {
                io::copy(&mut File::open(&dump)?, &mut file)?;
            } else {
                let options = FileOptions { compresses: false, has_checksum: true, version: rdb::WRITTEN_VERSION };
                FileWriter::new(&mut file, options)?.finish()?;
            }
            file.sync_all().and_then(|()| sync_parent(&path))
        };
        write().map_err(at(&path)).map(|()| Manifest { base: Some(base), ..Manifest::default() })
    }

    /// A part is a snapshot, or commands, or the one and then the other.
    fn replay_part(&'static self, path: &Path, is_last: bool, settings: &Settings) -> Result<(), LoadError> {
        let (mut file, mut start) = (File::open(path).map_err(at(path))?, Vec::new());
        (&file).take(5).read_to_end(&mut start).map_err(at(path))?;
        let offset = match &start[..] {
            b"REDIS" | b"VALKE" => self.load_now(path, Manner { keeps_dead: true, has_sequel: true })?.end,
            _ => 0,
        };
        let whole = self.replay_commands(&mut file, offset).map_err(at(path))?;
        let size = file.metadata().map_err(at(path))?.len();
        if whole == size {
            return Ok(());
        }
        if !is_last || !settings.aof_load_truncated {
            let why = if is_last { "aof-load-truncated is no" } else { "another part follows it" };
            return Err(LoadError::new(path, Cause::Other(format!("it is cut short at offset {whole}, and {why}"))));
        }
        warn!("{} ends in a torn write. Truncating it at offset {whole}, by {} bytes", path.display(), size - whole);
        File::options()
            .write(true)
            .open(path)
            .and_then(|file| file.set_len(whole).and_then(|()| file.sync_all()))
            .map_err(at(path))
    }

    /// Returns where the last whole command or transaction ends.
    fn replay_commands(&'static self, file: &mut File, offset: u64) -> Result<u64, Cause> {
        file.seek(SeekFrom::Start(offset))?;
        let (feeder, size) = (Feeder::unlisted(self), file.metadata()?.len());
        let mut framer = self.framer(offset, 0, true);
        while let count @ 1.. = framer.fill(file)? {
            let scanned = framer.scan();
            framer.take().into_iter().for_each(|chunk| feeder.send(chunk));
            match scanned {
                // After a loss of power, a file can be longer than what reached the disk.
                Err(Flaw::Malformed { at, .. }) if is_blank_from(file, at)? => break,
                scanned => scanned?,
            }
            feeder.afford(&framer, count)?;
            self.loading.note_progress(framer.offset(), size, self.host.now());
            feeder.wait_long(false).map_err(Cause::Other)?;
        }
        feeder.wait_long(true).map_err(Cause::Other)?;
        if self.ends_in_commands(framer.partial_command()) {
            let command = size - framer.partial_command().len() as u64;
            return Err(Flaw::Malformed { command, at: command }.into());
        }
        Ok(framer.offset())
    }

    /// A damaged length makes all that follows it look like the start of one long argument.
    fn ends_in_commands(&self, tail: &[u8]) -> bool {
        memchr::memmem::rfind_iter(tail, b"\r\n*").take(TRIED_STARTS).any(|found| {
            let (mut framer, mut rest) = (self.framer(0, 0, true), &tail[found + 2..]);
            while framer.fill(&mut rest).is_ok_and(|count| count > 0) {
                if framer.scan().is_err() {
                    return false;
                }
            }
            framer.partial_command().is_empty()
        })
    }
}

fn is_blank_from(file: &mut File, offset: u64) -> io::Result<bool> {
    file.seek(SeekFrom::Start(offset))?;
    BufReader::new(file).bytes().find(|byte| !matches!(byte, Ok(0))).transpose().map(|other| other.is_none())
}
