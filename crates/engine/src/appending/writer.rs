//! The append-only file's parts on the disk, and the one that is being added to.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use super::manifest::{Directory, Manifest, Part};
use crate::journal::{Cut, Journal};
use crate::saving::failure;

struct Open {
    file: File,
    part: Part,
    /// It follows all the data that came before it. Until then the manifest leaves it out.
    is_listed: bool,
    /// A sync has failed. The kernel may have dropped what it could not write, and says so only once.
    is_doubtful: bool,
    size: u64,
}

pub(super) struct Writer {
    pub directory: Directory,
    /// As it is on the disk.
    manifest: Manifest,
    open: Option<Open>,
    /// The size of the parts before the open one.
    earlier_size: u64,
    /// A sync of one of those has failed.
    earlier_is_doubtful: bool,
    /// Offsets in the journal.
    pub written: u64,
    pub synced: u64,
}

impl Writer {
    /// It begins to write at the journal's next cut.
    pub fn new(directory: Directory, offset: u64) -> Writer {
        let manifest = Manifest::default();
        Writer {
            directory,
            manifest,
            open: None,
            earlier_size: 0,
            earlier_is_doubtful: false,
            written: offset,
            synced: offset,
        }
    }

    /// Goes on with parts that hold the present data.
    pub fn resume(&mut self, manifest: Manifest) -> io::Result<()> {
        (self.manifest, self.open) = (manifest, None);
        let sizes = self.manifest.parts().map(|part| Ok(fs::metadata(self.directory.path_of(part))?.len()));
        self.earlier_size = sizes.sum::<io::Result<u64>>()?;
        let Some(part) = self.manifest.increments.last().cloned() else { return self.begin_part(true) };
        let path = self.directory.path_of(&part);
        let file = File::options().append(true).open(&path).map_err(failure("opening", &path))?;
        let size = file.metadata()?.len();
        self.earlier_size -= size;
        self.open = Some(Open { file, part, is_listed: true, is_doubtful: false, size });
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.earlier_size + self.open.as_ref().map_or(0, |open| open.size)
    }

    /// Whether the files hold all the data, as far as they have been written.
    pub fn is_complete(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_listed)
    }

    /// Only a rewrite mends that.
    pub fn is_doubtful(&self) -> bool {
        self.earlier_is_doubtful || self.open.as_ref().is_some_and(|open| open.is_doubtful)
    }

    /// Writes what the journal has. It goes past a cut only if it `may_wait` for the disk. After an error it can go on
    /// from the same byte.
    pub fn write(&mut self, journal: &Journal, may_wait: bool) -> io::Result<()> {
        loop {
            let (pieces, cut) = journal.with(|streams| (streams.file.log.lend(self.written), streams.cut));
            let end = cut.map_or(u64::MAX, |cut| cut.offset);
            let mut outcome = pieces.iter().take_while(|(start, _)| *start < end).try_for_each(|(start, piece)| {
                let bytes = piece.bytes();
                self.append(&bytes[(self.written - start) as usize..(end - start).min(bytes.len() as u64) as usize])
            });
            // The old parts are out of date anyway.
            if let Some(Cut { offset, follows_gap: true }) = cut {
                (self.written, outcome) = (offset, Ok(()));
            }
            journal.with(|streams| streams.file.log.forget(self.written));
            let Some(cut) = outcome.map(|()| cut.filter(|_| may_wait))? else { return Ok(()) };
            // A part must be whole on the disk before there is a next.
            _ = self.sync();
            self.begin_part(self.is_complete() && !cut.follows_gap)?;
            journal.with(|streams| streams.cut.take_if(|latest| *latest == cut));
        }
    }

    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let open = self.open.as_mut().ok_or(ErrorKind::NotFound)?;
        while !bytes.is_empty() {
            let count = match open.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                count => count?,
            };
            (bytes, open.size, self.written) = (&bytes[count..], open.size + count as u64, self.written + count as u64);
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(open) = self.open.as_mut().filter(|_| self.synced < self.written) {
            open.file.sync_data().inspect_err(|_| open.is_doubtful = true)?;
        }
        self.synced = self.written;
        Ok(())
    }

    pub fn begin_part(&mut self, is_listed: bool) -> io::Result<()> {
        if !is_listed {
            self.directory.create()?;
            // One that cannot be read names no part that is still wanted.
            self.manifest = match self.directory.read() {
                Ok(Some(manifest)) => manifest,
                _ => self.directory.begin_draft().map(|()| Manifest::default())?,
            };
        }
        let part = self.directory.next_increment(&self.manifest);
        let path = self.directory.path_of(&part);
        // What an unfinished attempt left there must not come back after a loss of power.
        let file = File::create(&path).and_then(|file| file.sync_all().map(|()| file));
        let file = file.map_err(failure("making", &path))?;
        if is_listed {
            let mut manifest = self.manifest.clone();
            manifest.increments.push(part.clone());
            self.directory.write(&manifest)?;
            self.manifest = manifest;
        }
        (self.earlier_size, self.earlier_is_doubtful) =
            if is_listed { (self.size(), self.is_doubtful()) } else { (0, false) };
        self.open = Some(Open { file, part, is_listed, is_doubtful: false, size: 0 });
        self.synced = self.written;
        Ok(())
    }

    pub fn next_base_path(&self) -> PathBuf {
        self.directory.path_of(&self.directory.next_base(&self.manifest))
    }

    /// Makes the next base, which has been written, and the open part the only ones. Returns the paths of the others.
    pub fn adopt_base(&mut self, size: u64) -> io::Result<Vec<PathBuf>> {
        let open = self.open.as_mut().ok_or(ErrorKind::NotFound)?;
        let (base, increments) = (Some(self.directory.next_base(&self.manifest)), vec![open.part.clone()]);
        let manifest = Manifest { base, increments, history: Vec::new() };
        self.directory.write(&manifest)?;
        let old = std::mem::replace(&mut self.manifest, manifest);
        (open.is_listed, self.earlier_size, self.earlier_is_doubtful) = (true, size, false);
        let is_obsolete = |part: &&Part| self.manifest.parts().all(|kept| kept.name != part.name);
        Ok(old.parts().chain(&old.history).filter(is_obsolete).map(|part| self.directory.path_of(part)).collect())
    }

    /// Leaves the files, and takes all that the journal has up to `offset` as done with.
    pub fn close(&mut self, offset: u64) {
        if let Some(open) = self.open.take().filter(|open| !open.is_listed) {
            // If it stays, the next attempt overwrites it.
            _ = fs::remove_file(self.directory.path_of(&open.part));
        }
        (self.written, self.synced, self.earlier_is_doubtful) = (offset, offset, false);
    }
}
