//! Spelling events as messages on their channels.

use collections::Edit;
use config::{EventClasses, Settings};
use store::Db;

use super::Event;
use crate::post::Post;

const FIELD_CHANNELS: EventClasses = EventClasses::SUBKEYSPACE
    .union(EventClasses::SUBKEYEVENT)
    .union(EventClasses::SUBKEYSPACE_ITEM)
    .union(EventClasses::SUBKEYSPACE_EVENT);
const CHANNELS: EventClasses = FIELD_CHANNELS.union(EventClasses::KEYSPACE).union(EventClasses::KEYEVENT);
/// The most buffer that is kept from one event to the next.
const KEPT_BYTES: usize = 1024;

/// One worker's means of announcing events.
pub(crate) struct Herald {
    /// Empty unless some kind of channel is on.
    classes: EventClasses,
    /// A channel's name, and then its message.
    buffer: Vec<u8>,
}

impl Herald {
    pub fn new(settings: &Settings) -> Herald {
        let classes = Some(settings.notify_keyspace_events).filter(|classes| classes.intersects(CHANNELS));
        Herald { classes: classes.unwrap_or(EventClasses::empty()), buffer: Vec::new() }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.classes.is_empty()
    }

    /// Whether it needs the edits of hashes spelt out.
    #[inline(always)]
    pub fn names_fields(&self) -> bool {
        self.classes.intersects(FIELD_CHANNELS)
    }

    /// The edits tell which fields of a hash the event is about.
    pub fn announce(&mut self, post: &mut Post, event: Event, db: Db, key: &[u8], edits: &[Edit]) {
        let Herald { classes, buffer } = self;
        if !classes.contains(event.class()) {
            return;
        }
        let mut digits = itoa::Buffer::new();
        let (db, name) = (digits.format(db).as_bytes(), event.name());
        let mut publish = |class, kind: &str, topic: &[&[u8]], message: &[&[u8]]| {
            if classes.contains(class) {
                let channel = [b"__", kind.as_bytes(), b"@", db, b"__:"];
                channel.iter().chain(topic).for_each(|part| buffer.extend_from_slice(part));
                let split = buffer.len();
                message.iter().for_each(|part| buffer.extend_from_slice(part));
                post.publish(&buffer[..split], &buffer[split..]);
                buffer.clear();
            }
        };
        publish(EventClasses::KEYSPACE, "keyspace", &[key], &[name]);
        publish(EventClasses::KEYEVENT, "keyevent", &[name], &[key]);

        let fields = edits.iter().filter_map(|edit| event.field(edit));
        if classes.intersects(FIELD_CHANNELS) && fields.clone().next().is_some() {
            let list = list(fields.clone());
            publish(EventClasses::SUBKEYSPACE, "subkeyspace", &[key], &[name, b"|", &list]);
            publish(EventClasses::SUBKEYEVENT, "subkeyevent", &[name], &[&self::list([key]), b"|", &list]);
            // Nobody could tell where such a key ends.
            if !key.contains(&b'\n') {
                for field in fields {
                    publish(EventClasses::SUBKEYSPACE_ITEM, "subkeyspaceitem", &[key, b"\n", field], &[name]);
                }
            }
            publish(EventClasses::SUBKEYSPACE_EVENT, "subkeyspaceevent", &[name, b"|", key], &[&list]);
        }
        buffer.shrink_to(KEPT_BYTES);
    }
}

/// Joins names with commas, each after its length, as in `1:a,2:bc`.
fn list<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut list = Vec::new();
    for name in names {
        let mut digits = itoa::Buffer::new();
        list.extend([digits.format(name.len()).as_bytes(), b":", name, b","].into_iter().flatten());
    }
    list.pop();
    list
}
