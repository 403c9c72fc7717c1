//! One pass over a file's keys. It holds a few blocks, and no more of a value than one element or node.

use std::fs::File;
use std::io::Seek;

use indicatif::ProgressBar;
use insight::census::Key;
use rdb::{Batch, Decoder, FileError, Item, Kind, Record, Scanner};

/// A longer value is taken in fragments.
const FRAGMENT: usize = 1 << 20;
/// No name, element or node is longer than this: Redis's default for `proto-max-bulk-len`, with room to spare.
const MAX_STRING: usize = 1 << 30;
/// What a score or an index counts for, and half of a stream entry's id.
const NUMBER: u64 = 8;

pub struct Reading<'a> {
    pub file: &'a File,
    pub size: u64,
    pub bar: &'a ProgressBar,
}

impl Reading<'_> {
    /// Decodes no value, so a collection's bytes are those that it has in the file. Gives the file's time in seconds.
    pub fn skim(&self, visit: impl FnMut(&Key)) -> Result<Option<i64>, FileError> {
        self.pass(false, visit)
    }

    pub fn measure(&self, visit: impl FnMut(&Key)) -> Result<(), FileError> {
        self.pass(true, visit).map(drop)
    }

    fn pass(&self, decodes: bool, mut visit: impl FnMut(&Key)) -> Result<Option<i64>, FileError> {
        let mut file = self.file;
        file.rewind()?;
        let mut scanner = Scanner::new(self.bar.wrap_read(file), self.size)?;
        scanner.survey();
        let (mut batch, mut key, mut decoder) = (Batch::default(), Key::default(), None::<Decoder>);
        while !scanner.has_ended() {
            scanner.step(&mut batch, FRAGMENT)?;
            for number in 0..batch.records.len() {
                let record = batch.records[number];
                if record.is_sequel {
                    decoder.iter_mut().for_each(|decoder| decoder.resume_with(&record));
                } else {
                    decoder = begin(&mut key, &mut batch, &record, decodes)?;
                }
                match &mut decoder {
                    Some(decoder) => add_items(&mut key, decoder, &batch, &record)?,
                    None if key.kind == Kind::String.name() => {}
                    None => key.bytes += batch.body(&record).len() as u64,
                }
                if !record.goes_on {
                    visit(&key);
                }
            }
        }
        Ok(scanner.created())
    }
}

/// Makes `key` this record's. Gives a decoder if its value is to be measured item by item.
fn begin(key: &mut Key, batch: &mut Batch, record: &Record, decodes: bool) -> Result<Option<Decoder>, FileError> {
    batch.forget_pieces();
    let name = batch.key(record, MAX_STRING)?;
    batch.text(&name).clone_into(&mut key.name);
    (key.db, key.deadline, key.bytes, key.elements) = (record.db, record.deadline, key.name.len() as u64, None);
    if let Some(len) = batch.string_len(record) {
        (key.kind, key.bytes) = (Kind::String.name(), key.bytes.saturating_add(len));
    } else if decodes && !batch.is_of_module(record) {
        let decoder = batch.decoder(record, MAX_STRING)?;
        (key.kind, key.elements) = (decoder.kind().name(), Some(0));
        return Ok(Some(decoder));
    } else {
        key.kind = "module";
    }
    Ok(None)
}

/// Adds what one fragment holds.
fn add_items(key: &mut Key, decoder: &mut Decoder, batch: &Batch, record: &Record) -> Result<(), FileError> {
    while !decoder.awaits_sequel()
        && let Some(item) = decoder.next(batch.body(record)).map_err(|error| batch.blame(record, error))?
    {
        let (elements, numbers) = match item {
            Item::Element(_) | Item::Field { .. } => (1, 0),
            Item::Scored { .. } | Item::Indexed { .. } => (1, 1),
            Item::Entry { .. } | Item::IndexedDouble { .. } => (1, 2),
            Item::Pending { .. } => (0, 4),
            _ => (0, 0),
        };
        key.bytes += item.size() as u64 + numbers * NUMBER;
        key.elements = key.elements.map(|count| count + elements);
    }
    Ok(())
}
