//! Sorting any number of records with no long step: they are sorted in short runs as they come, and the runs are
//! merged as they are taken. Nothing here counts as data.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem;
use std::sync::Arc;

use pages::{Blob, Text};
use resp::{Later, Reply};

/// A run ends at this many records, which take some tens of microseconds to sort, or at this many bytes.
const RUN_RECORDS: usize = 1024;
const RUN_BYTES: usize = 64 * 1024;

/// Bytes of a run, or with the length [`Span::BLOB`] one of its blobs.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    const BLOB: u32 = u32::MAX;
}

#[derive(Default)]
struct Texts {
    bytes: Vec<u8>,
    blobs: Vec<Arc<Blob>>,
}

impl Texts {
    #[inline(always)]
    fn add(&mut self, text: Text<'_>) -> Span {
        match text {
            Text::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                Span { start: (self.bytes.len() - bytes.len()) as u32, len: bytes.len() as u32 }
            }
            Text::Blob(blob) => {
                self.blobs.push(blob.clone());
                Span { start: self.blobs.len() as u32 - 1, len: Span::BLOB }
            }
        }
    }

    #[inline(always)]
    fn get(&self, Span { start, len }: Span) -> Text<'_> {
        match len {
            Span::BLOB => Text::Blob(&self.blobs[start as usize]),
            _ => Text::Bytes(&self.bytes[start as usize..][..len as usize]),
        }
    }
}

#[derive(Clone, Copy)]
struct Record {
    key: u64,
    name: Span,
    load: Span,
}

#[derive(Default)]
struct Run {
    records: Vec<Record>,
    texts: Texts,
    /// How many have been taken.
    taken: usize,
    /// How many records had come when it ended.
    position: usize,
    descending: bool,
}

impl Run {
    fn memory(&self) -> usize {
        let Texts { bytes, blobs } = &self.texts;
        self.records.capacity() * size_of::<Record>() + bytes.capacity() + blobs.capacity() * size_of::<Arc<Blob>>()
    }

    fn kept(&self) -> usize {
        self.texts.blobs.iter().map(|blob| blob.memory()).sum()
    }

    fn next_name(&self) -> &[u8] {
        self.texts.get(self.records[self.taken].name).bytes()
    }
}

#[inline(always)]
fn compare_names(a: &[u8], b: &[u8], descending: bool) -> Ordering {
    if descending { b.cmp(a) } else { a.cmp(b) }
}

/// A sorted run with the key of its next record. The greatest is the one whose record comes first.
struct Head(u64, Box<Run>);

impl Ord for Head {
    #[inline(always)]
    fn cmp(&self, other: &Head) -> Ordering {
        let (Head(key, run), Head(other_key, other)) = (self, other);
        let by_name = || compare_names(other.next_name(), run.next_name(), run.descending);
        other_key.cmp(key).then_with(by_name).then_with(|| other.position.cmp(&run.position))
    }
}

impl PartialOrd for Head {
    #[inline(always)]
    fn partial_cmp(&self, other: &Head) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Head) -> bool {
        self.cmp(other) == Ordering::Equal
    }
}

impl Eq for Head {}

/// Records in order of a key, then of a name, then of their coming. Each may carry a load.
#[derive(Default)]
pub(super) struct Sorter {
    open: Run,
    sorted: BinaryHeap<Head>,
    len: usize,
    /// Those of the sorted runs.
    memory: usize,
    kept: usize,
    descending: bool,
}

impl Sorter {
    pub fn new(descending: bool) -> Sorter {
        Sorter { descending, ..Sorter::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory(&self) -> usize {
        self.memory + self.open.memory()
    }

    /// The blobs that it shares. The pool has one in the clients' account only once no key holds it.
    pub fn kept(&self) -> usize {
        self.kept + self.open.kept()
    }

    /// Makes room for about so many more records at one go.
    pub fn expect(&mut self, count: usize) {
        let count = count.min(RUN_RECORDS - self.open.records.len());
        self.open.records.reserve(count);
        self.open.texts.bytes.reserve(count * 16);
    }

    #[inline]
    pub fn push(&mut self, key: u64, name: Text<'_>, load: Text<'_>) {
        let Run { records, texts, .. } = &mut self.open;
        records.push(Record {
            key: if self.descending { !key } else { key },
            name: texts.add(name),
            load: texts.add(load),
        });
        self.len += 1;
        if records.len() == RUN_RECORDS || texts.bytes.len() >= RUN_BYTES {
            self.end_run();
        }
    }

    /// Adds a record to a sorter that serves as a queue. It must be an ascending one.
    #[inline]
    pub fn append(&mut self, name: Text<'_>, load: Text<'_>) {
        self.push(self.len as u64, name, load);
    }

    fn end_run(&mut self) {
        let descending = self.descending;
        let mut run = Box::new(Run { position: self.len, descending, ..mem::take(&mut self.open) });
        let Run { records, texts, .. } = &mut *run;
        let name = |record: &Record| texts.get(record.name).bytes();
        records.sort_by(|a, b| a.key.cmp(&b.key).then_with(|| compare_names(name(a), name(b), descending)));
        (self.memory, self.kept) = (self.memory + run.memory(), self.kept + run.kept());
        self.sorted.push(Head(run.records[0].key, run));
    }

    /// Shows the name and load of the first record, which must exist, and takes it if `visit` says so. No record may be
    /// added afterwards.
    #[inline]
    pub fn take_if(&mut self, visit: impl FnOnce(Text<'_>, Text<'_>) -> bool) -> bool {
        if !self.open.records.is_empty() {
            self.end_run();
        }
        let mut head = self.sorted.peek_mut().expect("there is a record");
        let Run { records, texts, taken, .. } = &*head.1;
        if !visit(texts.get(records[*taken].name), texts.get(records[*taken].load)) {
            return false;
        }
        self.len -= 1;
        match records.get(taken + 1).map(|next| next.key) {
            Some(key) => (head.0, head.1.taken) = (key, taken + 1),
            None => {
                let Head(_, run) = PeekMut::pop(head);
                (self.memory, self.kept) = (self.memory - run.memory(), self.kept - run.kept());
            }
        }
        true
    }

    /// Has `write` reply for each of the first `count` records, as the connection's buffer drains. The caller
    /// announces them.
    pub fn reply(
        self,
        reply: &mut Reply,
        count: usize,
        write: impl Fn(&mut Reply, Text<'_>, Text<'_>) + Send + 'static,
    ) {
        let mut rest = Rest { sorter: self, count, write };
        if rest.write(reply) {
            reply.later(rest);
        }
    }
}

struct Rest<F> {
    sorter: Sorter,
    count: usize,
    write: F,
}

impl<F: Fn(&mut Reply, Text<'_>, Text<'_>) + Send> Later for Rest<F> {
    fn write(&mut self, reply: &mut Reply) -> bool {
        // A few records are written even into a full buffer, which costs less than coming back for them.
        let most = if self.count <= 16 { reply.len() + reply.part() } else { reply.part() };
        while self.count > 0 && reply.len() < most {
            self.count -= 1;
            self.sorter.take_if(|name, load| {
                (self.write)(reply, name, load);
                true
            });
        }
        self.count > 0
    }

    fn kept(&self) -> usize {
        self.sorter.kept()
    }

    fn memory(&self) -> usize {
        self.sorter.memory()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_out_as_from_a_plain_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, descending) in [(1, false), (RUN_RECORDS, true), (5000, false), (5000, true)] {
            let record = |at: usize| (random.u64(..9), vec![random.u8(..3); random.usize(..3) * 70], at.to_be_bytes());
            let (mut records, mut sorter): (Vec<_>, _) = ((0..count).map(record).collect(), Sorter::new(descending));
            records.iter().for_each(|(key, name, at)| sorter.push(*key, Text::Bytes(name), Text::Bytes(at)));
            records
                .sort_by(|a, b| if descending { (b.0, &b.1).cmp(&(a.0, &a.1)) } else { (a.0, &a.1).cmp(&(b.0, &b.1)) });
            for (_, name, at) in &records {
                assert!(!sorter.take_if(|_, _| false));
                assert!(sorter.take_if(|first, load| first.bytes() == name && load.bytes() == at));
            }
            assert_eq!((sorter.len(), sorter.memory()), (0, 0));
        }
    }
}
