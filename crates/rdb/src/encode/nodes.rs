//! Gathering a stream's entries into nodes, whose layout is drawn in `decode::stream`.
//!
//! The number of nodes is written before any entry has been seen. So it is planned: enough for full nodes, and spares
//! for those that large entries will cut short. Spares that are left over take one each of the last entries.

use super::Squeezer;
use crate::encoding::Writer;
use crate::listpack::{self, write_integer, write_string};
use crate::types::ENTRY_SAME_FIELDS;
use crate::{STEP_BYTES, StreamId};

/// Redis's default for `stream-node-max-entries`.
const MAX_ENTRIES: u64 = 100;
/// A node is held in memory until it is complete. A lower bound would leave more spares over.
const ENOUGH_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Nodes {
    nodes_left: u64,
    entries_left: u64,
    node: Node,
    entry: Entry,
    /// How much of a long field, or of a long node that is sealed, has been written.
    written: usize,
}

#[derive(Default)]
struct Node {
    base: StreamId,
    entries: u64,
    shared_names: Vec<u8>,
    shared_count: u64,
    /// What comes before the entries. It is empty until the node is sealed.
    head: Vec<u8>,
    body: Vec<u8>,
    body_elements: u64,
}

/// An entry goes into the body in full, since only its last field shows whether it can share the node's names.
#[derive(Default)]
struct Entry {
    id: StreamId,
    start: usize,
    fields: u64,
    fields_left: u64,
    /// Whether it is short enough to be rewritten, from these copies of its names and values.
    short: bool,
    names: Vec<u8>,
    values: Vec<u8>,
}

impl Nodes {
    /// Returns the number of nodes.
    pub(super) fn plan(&mut self, entries: u64, bytes: u64) -> u64 {
        self.entries_left = entries;
        self.nodes_left = entries.min(entries.div_ceil(MAX_ENTRIES) + bytes / ENOUGH_BYTES as u64);
        self.nodes_left
    }

    pub(super) fn memory(&self) -> usize {
        self.node.body.capacity()
    }

    pub(super) fn begin_entry(&mut self, id: StreamId, fields: u64) {
        let Self { node, entry, .. } = self;
        if node.entries == 0 {
            node.base = id;
        }
        (entry.id, entry.start, entry.fields, entry.fields_left, entry.short) =
            (id, node.body.len(), fields, fields, true);
        entry.names.clear();
        entry.values.clear();
        node.write_entry_head(0, id);
        write_integer(&mut Writer::new(&mut node.body), fields as i64);
    }

    /// Takes a field, and writes the node if that completes it. Tells whether both are done.
    pub(super) fn push_field(
        &mut self,
        name: &[u8],
        value: &[u8],
        out: &mut Vec<u8>,
        compressor: &mut Squeezer,
    ) -> bool {
        if self.node.head.is_empty() && !self.add_field(name, value) {
            return false;
        }
        self.node.head.is_empty() || self.node.write(out, &mut self.written, compressor)
    }

    fn add_field(&mut self, name: &[u8], value: &[u8]) -> bool {
        let (Self { node, entry, written, .. }, size) = (&mut *self, name.len() + value.len());
        if *written == 0 {
            // Growing halfway through a long value would copy it.
            node.body.reserve(size + 64);
        }
        if !Writer::in_steps(&mut node.body, written, size, |writer| {
            write_string(writer, name);
            write_string(writer, value);
        }) {
            return false;
        }
        entry.short = node.body.len() - entry.start <= STEP_BYTES;
        if entry.short {
            write_string(&mut Writer::new(&mut entry.names), name);
            write_string(&mut Writer::new(&mut entry.values), value);
        }
        entry.fields_left -= 1;
        if entry.fields_left == 0 {
            node.end_entry(entry);
            self.entries_left -= 1;
            if self.node_is_complete() {
                self.nodes_left -= 1;
                self.node.seal();
            }
        }
        true
    }

    fn node_is_complete(&self) -> bool {
        let later_nodes = self.nodes_left - 1;
        let full = self.node.entries == MAX_ENTRIES || self.node.body.len() >= ENOUGH_BYTES;
        self.entries_left == later_nodes || (full && self.entries_left.div_ceil(MAX_ENTRIES) <= later_nodes)
    }
}

impl Node {
    fn write_entry_head(&mut self, flags: i64, id: StreamId) {
        let writer = &mut Writer::new(&mut self.body);
        write_integer(writer, flags);
        write_integer(writer, id.millis.wrapping_sub(self.base.millis) as i64);
        write_integer(writer, id.sequence.wrapping_sub(self.base.sequence) as i64);
    }

    fn end_entry(&mut self, entry: &Entry) {
        if self.entries == 0 && entry.short {
            self.shared_names.clone_from(&entry.names);
            self.shared_count = entry.fields;
        }
        let elements = if entry.short && entry.names == self.shared_names {
            self.body.truncate(entry.start);
            self.write_entry_head(ENTRY_SAME_FIELDS, entry.id);
            self.body.extend_from_slice(&entry.values);
            3 + entry.fields
        } else {
            4 + 2 * entry.fields
        };
        write_integer(&mut Writer::new(&mut self.body), elements as i64);
        self.body_elements += elements + 1;
        self.entries += 1;
    }

    fn seal(&mut self) {
        self.body.push(listpack::END);
        let writer = &mut Writer::new(&mut self.head);
        [self.entries, 0, self.shared_count].into_iter().for_each(|count| write_integer(writer, count as i64));
        writer.raw(&self.shared_names);
        write_integer(writer, 0);
        // The header gives the size of all this, so it is written last and moved to the front.
        let size = listpack::HEADER_BYTES + self.head.len() + self.body.len();
        listpack::write_header(&mut Writer::new(&mut self.head), size, 4 + self.shared_count + self.body_elements);
        self.head.rotate_right(listpack::HEADER_BYTES);
    }

    /// Writes a step's worth of a sealed node, and empties the node if that was the last.
    fn write(&mut self, out: &mut Vec<u8>, written: &mut usize, compressor: &mut Squeezer) -> bool {
        let size = self.head.len() + self.body.len();
        let done = Writer::in_steps(out, written, size, |writer| {
            writer.string(&self.base.to_bytes(), compressor);
            if size <= STEP_BYTES {
                self.head.extend_from_slice(&self.body);
                writer.string(&self.head, compressor);
            } else {
                writer.length(size as u64);
                writer.raw(&self.head);
                writer.raw(&self.body);
            }
        });
        if done {
            [&mut self.head, &mut self.body, &mut self.shared_names].into_iter().for_each(Vec::clear);
            (self.entries, self.shared_count, self.body_elements) = (0, 0, 0);
        }
        done
    }
}
