//! Cutting a stream of commands where no command or transaction is open.

use std::io::{self, Read};
use std::mem;
use std::ops::Range;

use store::Db;

use crate::command::Table;
use crate::error::excerpt;

/// What one read asks for.
const BLOCK: usize = 64 * 1024;
/// The longest line that gives a number or a comment.
const MAX_LINE: usize = 1024;

/// Whole commands and transactions.
#[derive(Default)]
pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    /// The database that is selected at its end.
    pub db: Db,
    /// It has a `REPLCONF GETACK`.
    pub wants_ack: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("it is damaged in the command at offset {command}")]
    Malformed { command: u64, at: u64 },
    #[error("the command '{name}' at offset {offset} is not supported, or has the wrong number of arguments")]
    Unknown { name: String, offset: u64 },
    #[error("it selects a database at offset {0} that 'databases' does not allow")]
    Database(u64),
    #[error("the command or transaction at offset {0} does not fit in memory")]
    TooLarge(u64),
}

/// A command that has been scanned as far as some word.
#[derive(Default)]
struct Open {
    words: usize,
    seen: usize,
    /// Its first two.
    leading: [Range<usize>; 2],
}

/// What a stream may have. Anything else stops it before it is run, so that no write is passed over.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub table: &'static Table,
    pub databases: u32,
    /// The bytes of one command or transaction.
    pub most: usize,
    /// A file may have comments, and a link empty lines.
    pub is_file: bool,
}

pub(crate) struct Framer {
    rules: Rules,
    buffer: Vec<u8>,
    /// Of the buffer in the stream.
    offset: u64,
    /// In the buffer: the end of the last whole command or transaction, of the last whole command, and of the last word.
    whole: usize,
    command: usize,
    scanned: usize,
    open: Open,
    is_in_transaction: bool,
    db: Db,
    /// As of `whole`.
    chunk: Chunk,
}

/// Why scanning stops.
enum Stop {
    Short,
    Flawed(Flaw),
}

impl Framer {
    pub fn new(offset: u64, db: Db, rules: Rules) -> Framer {
        let (buffer, open, chunk) = (Vec::new(), Open::default(), Chunk { db, ..Chunk::default() });
        Framer { rules, buffer, offset, whole: 0, command: 0, scanned: 0, open, is_in_transaction: false, db, chunk }
    }

    /// Where the last whole command or transaction ends.
    pub fn offset(&self) -> u64 {
        self.offset + self.whole as u64
    }

    /// How much has been read past that.
    pub fn gathered(&self) -> usize {
        self.buffer.len() - self.whole
    }

    /// The part of a command that has been read, if it is not whole.
    pub fn partial_command(&self) -> &[u8] {
        &self.buffer[self.command..]
    }

    /// Reads once. Zero means that the stream has ended.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<usize> {
        let len = self.buffer.len();
        self.buffer.resize(len + BLOCK, 0);
        let count = source.read(&mut self.buffer[len..]);
        self.buffer.truncate(len + count.as_ref().unwrap_or(&0));
        count
    }

    /// Goes through what has been read. What is whole before a flaw can still be taken.
    pub fn scan(&mut self) -> Result<(), Flaw> {
        loop {
            match self.scan_command() {
                Ok(()) => {}
                Err(Stop::Short) if self.gathered() > self.rules.most => {
                    return Err(Flaw::TooLarge(self.offset()));
                }
                Err(Stop::Short) => return Ok(()),
                Err(Stop::Flawed(flaw)) => return Err(flaw),
            }
        }
    }

    pub fn take(&mut self) -> Option<Chunk> {
        let whole = Some(mem::take(&mut self.whole)).filter(|&whole| whole > 0)?;
        let rest = self.buffer.split_off(whole);
        self.offset += whole as u64;
        (self.command, self.scanned) = (self.command - whole, self.scanned - whole);
        for word in &mut self.open.leading {
            *word = word.start.saturating_sub(whole)..word.end.saturating_sub(whole);
        }
        let (bytes, wants_ack) = (mem::replace(&mut self.buffer, rest), mem::take(&mut self.chunk.wants_ack));
        Some(Chunk { bytes, db: self.chunk.db, wants_ack })
    }

    #[cold]
    fn malformed(&self, at: usize) -> Stop {
        Stop::Flawed(Flaw::Malformed { command: self.offset + self.command as u64, at: self.offset + at as u64 })
    }

    #[inline(always)]
    fn expect(&self, at: usize, byte: u8) -> Result<(), Stop> {
        if *self.buffer.get(at).ok_or(Stop::Short)? == byte { Ok(()) } else { Err(self.malformed(at)) }
    }

    /// The number in the next line, and the position after that.
    #[inline(always)]
    fn number(&self, marker: u8) -> Result<(usize, usize), Stop> {
        self.expect(self.scanned, marker)?;
        let (first, mut number) = (self.scanned + 1, 0);
        let mut at = first;
        while let digit @ b'0'..=b'9' = *self.buffer.get(at).ok_or(Stop::Short)? {
            if at > first && number == 0 || number > i32::MAX as usize / 10 {
                return Err(self.malformed(at));
            }
            (number, at) = (number * 10 + usize::from(digit - b'0'), at + 1);
        }
        if at == first {
            return Err(self.malformed(at));
        }
        self.expect(at, b'\r').and_then(|()| self.expect(at + 1, b'\n')).map(|()| (number, at + 2))
    }

    #[inline]
    fn scan_command(&mut self) -> Result<(), Stop> {
        if self.open.words == 0 {
            match (self.buffer.get(self.scanned), self.rules.is_file) {
                (Some(b'#'), true) | (Some(b'\n'), false) => return self.skip_line(),
                _ => (self.open.words, self.scanned) = self.number(b'*')?,
            }
        }
        while self.open.seen < self.open.words {
            let (len, start) = self.number(b'$')?;
            self.expect(start + len, b'\r').and_then(|()| self.expect(start + len + 1, b'\n'))?;
            if let Some(word) = self.open.leading.get_mut(self.open.seen) {
                *word = start..start + len;
            }
            (self.open.seen, self.scanned) = (self.open.seen + 1, start + len + 2);
        }
        let Open { words, leading, .. } = mem::take(&mut self.open);
        let [name, second] = leading.map(|word| &self.buffer[word]);
        let (named, offset) = (self.rules.table.named(name), self.offset + self.command as u64);
        let command = named.and_then(|it| if it.subcommands.is_empty() { Some(it) } else { it.subcommand(second) });
        match command.filter(|command| command.accepts(words) && !command.is_absent()).map(|command| command.name) {
            None => {
                return Err(Stop::Flawed(Flaw::Unknown { name: excerpt(name, 64).escape_ascii().to_string(), offset }));
            }
            Some("select") => {
                let db = resp::parse_i64(second).filter(|db| (0..self.rules.databases.into()).contains(db));
                self.db = db.ok_or(Stop::Flawed(Flaw::Database(offset)))? as Db;
            }
            Some("multi") => self.is_in_transaction = true,
            Some("exec" | "discard") => self.is_in_transaction = false,
            Some("replconf") => self.chunk.wants_ack = true,
            Some(_) => {}
        }
        self.end_command();
        Ok(())
    }

    /// Blanks a comment, such as a timestamp, so that running it does nothing.
    #[cold]
    fn skip_line(&mut self) -> Result<(), Stop> {
        let rest = &self.buffer[self.scanned..];
        let len = match rest.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
            None if rest.len() < MAX_LINE => return Err(Stop::Short),
            None => return Err(self.malformed(self.scanned + MAX_LINE - 1)),
            // Anything else is more likely a command whose first byte is damaged.
            Some(len) if len > 1 && !rest[1].is_ascii_alphabetic() => return Err(self.malformed(self.scanned)),
            Some(len) => len,
        };
        self.buffer[self.scanned..][..len].fill(b' ');
        self.scanned += len + 1;
        self.end_command();
        Ok(())
    }

    #[inline]
    fn end_command(&mut self) {
        self.command = self.scanned;
        if !self.is_in_transaction {
            (self.whole, self.chunk.db) = (self.scanned, self.db);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::TABLE;

    const UNITS: [&str; 4] = [
        "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$12\r\n*1\r\n$4\r\nEXEC\r\n",
        "*1\r\n$5\r\nMULTI\r\n*2\r\n$6\r\nSELECT\r\n$1\r\n3\r\n*2\r\n$4\r\nincr\r\n$0\r\n\r\n*1\r\n$4\r\nEXEC\r\n",
        "*2\r\n$8\r\nFUNCTION\r\n$5\r\nFLUSH\r\n",
        "*2\r\n$6\r\nselect\r\n$2\r\n12\r\n",
    ];

    fn rules() -> Rules {
        Rules { table: &TABLE, databases: 13, most: 200, is_file: true }
    }

    fn framed(text: &str) -> Result<u64, Flaw> {
        let mut framer = Framer::new(100, 0, rules());
        framer.fill(&mut text.as_bytes()).unwrap();
        framer.scan().map(|()| framer.offset())
    }

    #[test]
    fn a_chunk_ends_only_where_a_command_or_transaction_does() {
        let (mut framer, mut chunks) = (Framer::new(0, 1, rules()), Vec::new());
        for byte in UNITS.concat().bytes() {
            framer.fill(&mut &[byte][..]).unwrap();
            framer.scan().unwrap();
            chunks.extend(framer.take().map(|chunk| (String::from_utf8(chunk.bytes).unwrap(), chunk.db)));
        }
        assert_eq!(chunks, UNITS.map(String::from).into_iter().zip([1, 3, 3, 12]).collect::<Vec<_>>());
    }

    #[test]
    fn a_flaw_has_the_offset_of_its_command() {
        assert_eq!(framed("#TS:1\r\n*1\r\n$4\r\nPING\r\n*1\r"), Ok(121));
        assert_eq!(framed("*1\r\n$4\r\nPING\r\n*1\r\n$3\r\nPING\r\n"), Err(Flaw::Malformed { command: 114, at: 125 }));
        assert_eq!(framed("*1\r\n$3\r\nGET\r\n"), Err(Flaw::Unknown { name: "GET".into(), offset: 100 }));
        assert_eq!(framed(&format!("*1\r\n$900\r\n{:300}", "")), Err(Flaw::TooLarge(100)));
        assert_eq!(framed("*2\r\n$6\r\nSELECT\r\n$2\r\n13\r\n"), Err(Flaw::Database(100)));
        assert!(matches!(framed("*99999999999999999999\r\n"), Err(Flaw::Malformed { .. })));
    }
}
