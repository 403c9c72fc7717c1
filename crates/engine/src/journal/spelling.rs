//! Effects as Redis commands.

use collections::Edit;
use pages::Blob;
use store::{Db, Lifetime};

use super::{Quill, Targets};
use crate::commands::dump::payload_of;
use crate::keyspace::Effect;

/// Redis 8.8 has no `BLESS`, and never propagates `TOUCH`. So `TOUCH key` with one of these as a second key does no harm
/// there, and clears or sets the key's mark on a Plimsoll that replays it.
pub(crate) const BLESSINGS: [&[u8]; 2] = [b"plimsoll-unbless", b"plimsoll-bless"];

impl Quill {
    #[inline(always)]
    fn command(&mut self, targets: Targets, db: Option<Db>, words: &[&[u8]]) {
        let pool = &self.engine.pool;
        self.write(targets, |sheet| {
            sheet.begin(db, words.len());
            words.iter().for_each(|word| sheet.word(word, pool));
        });
    }

    #[inline(always)]
    pub(super) fn spell(&mut self, targets: Targets, effect: Effect<'_>) {
        match effect {
            Effect::Set { db, key, value, lifetime: Lifetime { deadline: None, .. }, .. } => {
                self.command(targets, Some(db), &[b"SET", key, value]);
            }
            other => self.spell_other(targets, other),
        }
    }

    #[inline(never)]
    fn spell_other(&mut self, targets: Targets, effect: Effect<'_>) {
        let (mut digits, mut more_digits, pool) = (itoa::Buffer::new(), itoa::Buffer::new(), &self.engine.pool);
        match effect {
            Effect::Set { db, key, value, lifetime, is_new } => {
                let deadline = digits.format(lifetime.deadline.unwrap_or_default().0).as_bytes();
                // `NX` makes it a lease on a Plimsoll, and changes nothing on a Redis.
                let makes_lease = is_new && lifetime.lease.is_lock();
                let words = [b"SET", key, value, b"PXAT", deadline, b"NX"];
                self.command(targets, Some(db), &words[..5 + usize::from(makes_lease)]);
            }
            Effect::Put { db, key, value, lifetime } => {
                let deadline = digits.format(lifetime.deadline.unwrap_or_default().0).as_bytes();
                let (given, made) = match self.payload.take() {
                    Some(payload) => (Some(payload), Vec::new()),
                    None => (None, payload_of(value)),
                };
                let payload = given.as_deref().map_or(&made[..], Blob::bytes);
                self.command(targets, Some(db), &[b"RESTORE", key, deadline, payload, b"REPLACE", b"ABSTTL"]);
            }
            Effect::Edit { db, key, edit: Edit { command, args } } => self.write(targets, |sheet| {
                sheet.begin(Some(db), command.len() + 1 + args.len());
                let words =
                    command.iter().map(|word| word.as_bytes()).chain([key]).chain(args.iter().map(|it| &it[..]));
                words.for_each(|word| sheet.word(word, pool));
            }),
            Effect::Patch { db, key, offset, bytes } => {
                self.command(targets, Some(db), &[b"SETRANGE", key, digits.format(offset).as_bytes(), bytes]);
            }
            Effect::Retime { db, key, lifetime } => match lifetime.deadline {
                Some(at) => self.command(targets, Some(db), &[b"PEXPIREAT", key, digits.format(at.0).as_bytes()]),
                None => self.command(targets, Some(db), &[b"PERSIST", key]),
            },
            Effect::Bless { db, key, is_blessed } => {
                self.command(targets, Some(db), &[b"TOUCH", key, BLESSINGS[usize::from(is_blessed)]]);
            }
            Effect::Remove { db, key, .. } => self.command(targets, Some(db), &[b"DEL", key]),
            Effect::Flush { db } => self.command(targets, db, &[if db.is_some() { b"FLUSHDB" } else { b"FLUSHALL" }]),
            Effect::Swap { a, b } => {
                self.command(
                    targets,
                    None,
                    &[b"SWAPDB", digits.format(a).as_bytes(), more_digits.format(b).as_bytes()],
                );
            }
        }
    }
}
