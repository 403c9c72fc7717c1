//! The value of `notify-keyspace-events`.

use crate::ValueError;
use crate::field::Field;

bitflags::bitflags! {
    /// Which events are published, and on which kinds of channel.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClasses: u32 {
        const GENERIC = 1 << 0;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const ARRAY = 1 << 10;
        /// All of the above.
        const ALL = (1 << 11) - 1;
        const NEW = 1 << 11;
        const OVERWRITTEN = 1 << 12;
        const TYPE_CHANGED = 1 << 13;
        const KEY_MISS = 1 << 14;

        const KEYSPACE = 1 << 15;
        const KEYEVENT = 1 << 16;
        const SUBKEYSPACE = 1 << 17;
        const SUBKEYEVENT = 1 << 18;
        const SUBKEYSPACE_ITEM = 1 << 19;
        const SUBKEYSPACE_EVENT = 1 << 20;
    }
}

/// In the order in which Redis reports them.
const LETTERS: [(u8, EventClasses); 22] = [
    (b'A', EventClasses::ALL),
    (b'g', EventClasses::GENERIC),
    (b'$', EventClasses::STRING),
    (b'l', EventClasses::LIST),
    (b's', EventClasses::SET),
    (b'h', EventClasses::HASH),
    (b'z', EventClasses::SORTED_SET),
    (b'x', EventClasses::EXPIRED),
    (b'e', EventClasses::EVICTED),
    (b't', EventClasses::STREAM),
    (b'd', EventClasses::MODULE),
    (b'a', EventClasses::ARRAY),
    (b'n', EventClasses::NEW),
    (b'o', EventClasses::OVERWRITTEN),
    (b'c', EventClasses::TYPE_CHANGED),
    (b'K', EventClasses::KEYSPACE),
    (b'E', EventClasses::KEYEVENT),
    (b'm', EventClasses::KEY_MISS),
    (b'S', EventClasses::SUBKEYSPACE),
    (b'T', EventClasses::SUBKEYEVENT),
    (b'I', EventClasses::SUBKEYSPACE_ITEM),
    (b'V', EventClasses::SUBKEYSPACE_EVENT),
];

impl Field for EventClasses {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let class = |letter: &u8| LETTERS.iter().find(|(known, _)| known == letter).map(|&(_, class)| class);
        *self = text.iter().map(class).collect::<Option<_>>().ok_or(ValueError::EventClass)?;
        Ok(())
    }

    /// Beside `A`, Redis leaves out `n`, `o` and `c`, which a rewritten file then loses. Here they stay.
    fn show(&self) -> Vec<u8> {
        let mut left = *self;
        let mut letters = Vec::new();
        for (letter, class) in LETTERS {
            if left.contains(class) {
                left.remove(class);
                letters.push(letter);
            }
        }
        letters
    }
}
