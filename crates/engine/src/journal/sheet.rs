//! The commands of one commit, in Redis's protocol.

use std::mem;
use std::sync::Arc;

use pages::{Blob, Pool};
use resp::LARGE_ARG;
use store::Db;

use super::Stream;
use super::log::{PIECE, Piece};

#[derive(Default)]
pub(super) struct Sheet {
    /// What comes before `bytes`, if there is much of it.
    pieces: Vec<Piece>,
    pieces_len: usize,
    bytes: Vec<u8>,
    commands: usize,
    /// The databases of the first and the last command that needs one.
    databases: Option<(Db, Db)>,
}

#[inline(always)]
fn put_header(out: &mut Vec<u8>, marker: u8, number: usize) {
    let digit = |value: usize| b'0' + value as u8;
    match number {
        0..10 => out.extend_from_slice(&[marker, digit(number), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[marker, digit(number / 10), digit(number % 10), b'\r', b'\n']),
        _ => [&[marker], itoa::Buffer::new().format(number).as_bytes(), b"\r\n"].iter().for_each(|it| out.extend(*it)),
    }
}

#[inline(always)]
fn put_word(out: &mut Vec<u8>, word: &[u8]) {
    put_header(out, b'$', word.len());
    out.extend_from_slice(word);
    out.extend_from_slice(b"\r\n");
}

fn put_select(out: &mut Vec<u8>, db: Db) {
    out.extend_from_slice(b"*2\r\n$6\r\nSELECT\r\n");
    put_word(out, itoa::Buffer::new().format(db).as_bytes());
}

impl Sheet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.commands == 0
    }

    pub fn len(&self) -> usize {
        self.pieces_len + self.bytes.len()
    }

    /// Starts a command, whose words must follow.
    #[inline(always)]
    pub fn begin(&mut self, db: Option<Db>, words: usize) {
        if let Some(db) = db {
            let (_, last) = self.databases.get_or_insert((db, db));
            if mem::replace(last, db) != db {
                put_select(&mut self.bytes, db);
            }
        }
        self.commands += 1;
        put_header(&mut self.bytes, b'*', words);
    }

    #[inline(always)]
    pub fn word(&mut self, word: &[u8], pool: &Arc<Pool>) {
        if self.bytes.len() + word.len() < PIECE { put_word(&mut self.bytes, word) } else { self.spill(word, pool) }
    }

    #[cold]
    fn spill(&mut self, word: &[u8], pool: &Arc<Pool>) {
        if word.len() >= LARGE_ARG {
            return self.shared_word(Blob::of(pool, word));
        }
        self.bytes.reserve_exact(word.len() + 16);
        put_word(&mut self.bytes, word);
        self.seal();
    }

    fn shared_word(&mut self, blob: Arc<Blob>) {
        put_header(&mut self.bytes, b'$', blob.bytes().len());
        self.seal();
        self.pieces_len += blob.bytes().len();
        self.pieces.push(Piece::Shared(blob));
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn seal(&mut self) {
        self.pieces_len += self.bytes.len();
        self.bytes.shrink_to_fit();
        self.pieces.push(Piece::Own(Arc::new(mem::take(&mut self.bytes))));
    }

    /// Moves the commands to the end of a stream. Several become a transaction.
    #[inline(always)]
    pub fn copy_to(&mut self, stream: &mut Stream) {
        if let Some((first, last)) = self.databases
            && stream.db.replace(last) != Some(first)
        {
            let mut select = Vec::new();
            put_select(&mut select, first);
            stream.log.append(&select);
        }
        if self.commands > 1 {
            stream.log.append(b"*1\r\n$5\r\nMULTI\r\n");
        }
        if !self.pieces.is_empty() {
            self.pieces.drain(..).for_each(|piece| stream.log.append_piece(piece));
        }
        stream.log.append(&self.bytes);
        if self.commands > 1 {
            stream.log.append(b"*1\r\n$4\r\nEXEC\r\n");
        }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        if self.pieces_len > 0 {
            (self.pieces, self.pieces_len) = (Vec::new(), 0);
        }
        self.bytes.clear();
        (self.commands, self.databases) = (0, None);
    }
}
