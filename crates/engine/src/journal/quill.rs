//! One worker's way into the journal.

use std::mem;
use std::sync::Arc;

use pages::Blob;
use resp::{Args, OwnedArgs};
use store::{Db, Lifetime};

use super::sheet::Sheet;
use super::{Mark, Targets};
use crate::command::{Command, Flags};
use crate::engine::Engine;
use crate::keyspace::{Cause, Effect};

pub(crate) struct Quill {
    pub(super) engine: &'static Engine,
    /// Those of the server's that the running script has not turned off.
    targets: Targets,
    of_server: Targets,
    of_script: Targets,
    /// Those of the running command.
    pub flags: Flags,
    /// The changes are to dead fields, and none of that command's doing.
    pub is_tending: bool,
    /// The command is quoted, and has changed something.
    owes_quotation: bool,
    /// The lifetimes that rules have given meanwhile, which follow the quotation.
    postscripts: Vec<(Db, Box<[u8]>, Lifetime)>,
    /// The same command, while its job runs.
    of_job: Option<Box<(&'static Command, Db, OwnedArgs)>>,
    /// The payload of the collection that the running command is about to store.
    pub payload: Option<Arc<Blob>>,
    sheets: [Sheet; 2],
    /// The present second if the file has timestamps, and otherwise zero.
    pub stamp: i64,
    /// Where the last commit for the running connection ended.
    pub mark: Mark,
    /// Something has been added for replicas since they were last roused.
    pub has_news: bool,
}

impl Quill {
    pub fn new(engine: &'static Engine) -> Quill {
        Quill {
            engine,
            targets: Targets::empty(),
            of_server: Targets::empty(),
            of_script: Targets::all(),
            flags: Flags::empty(),
            is_tending: false,
            owes_quotation: false,
            postscripts: Vec::new(),
            of_job: None,
            payload: None,
            stamp: 0,
            sheets: Default::default(),
            mark: Mark::default(),
            has_news: false,
        }
    }

    #[inline]
    pub fn serve(&mut self, targets: Targets) {
        (self.of_server, self.targets) = (targets, targets & self.of_script);
    }

    #[inline]
    pub fn restrict(&mut self, targets: Targets) {
        (self.of_script, self.targets) = (targets, targets & self.of_server);
    }

    #[inline(always)]
    pub fn is_serving(&self) -> bool {
        !self.of_server.is_empty()
    }

    /// Whether the running command's changes are journaled.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Whether the running command's effects are written out.
    #[inline(always)]
    pub fn spells(&self) -> bool {
        self.is_serving() && (self.is_tending || !self.flags.contains(Flags::QUOTED))
    }

    /// For a quoted command that finds that its words do not tell what it does.
    pub fn spell_out(&mut self) {
        self.flags.remove(Flags::QUOTED);
    }

    /// The bytes that wait for the end of a transaction or script.
    pub fn pending(&self) -> usize {
        self.sheets.iter().map(Sheet::len).sum()
    }

    /// Notes a change that only the running command's words tell.
    #[inline]
    pub fn owe_quotation(&mut self) {
        self.owes_quotation = self.is_on();
    }

    #[inline(always)]
    pub fn note(&mut self, effect: Effect<'_>) {
        let is_own =
            !self.is_tending && !matches!(effect, Effect::Remove { cause: Cause::Expired | Cause::Evicted, .. });
        if is_own && self.flags.contains(Flags::QUOTED) {
            if let (Effect::Retime { db, key, lifetime }, true) = (effect, self.is_on()) {
                self.postscripts.push((db, key.into(), lifetime));
            }
            return self.owe_quotation();
        }
        // A script has no say in what the server does of its own accord.
        self.spell(if is_own { self.targets } else { self.of_server }, effect);
    }

    #[inline(always)]
    pub(super) fn write(&mut self, targets: Targets, mut write: impl FnMut(&mut Sheet)) {
        for (sheet, target) in self.sheets.iter_mut().zip([Targets::FILE, Targets::REPLICAS]) {
            if targets.contains(target) {
                write(sheet);
            }
        }
    }

    /// Follows a command's handler.
    #[inline(always)]
    pub fn conclude(&mut self, command: &Command, db: Db, args: Args<'_>) {
        if mem::take(&mut self.owes_quotation) {
            let name = command.name.as_bytes();
            self.quote(self.targets, name.split(|&byte| byte == b'|').next().unwrap_or(name), Some(db), args);
            for (db, key, lifetime) in mem::take(&mut self.postscripts) {
                self.spell(self.targets, Effect::Retime { db, key: &key, lifetime });
            }
        }
    }

    pub fn tell_replicas(&mut self, command: &[u8], args: Args<'_>) {
        self.quote(self.targets & Targets::REPLICAS, command, None, args);
    }

    /// The name is Redis's, whatever `rename-command` has made of it here.
    #[inline(never)]
    fn quote(&mut self, targets: Targets, name: &[u8], db: Option<Db>, args: Args<'_>) {
        let pool = &self.engine.pool;
        self.write(targets, |sheet| {
            sheet.begin(db, args.len());
            sheet.word(name, pool);
            args.skip(1).iter().for_each(|word| sheet.word(word, pool));
        });
    }

    /// A job commits in its own time, so its command's words are kept at hand.
    pub fn begin_job(&mut self, command: &'static Command, db: Db, args: Args<'_>) {
        self.of_job = (self.is_on() && command.is(Flags::QUOTED)).then(|| Box::new((command, db, args.into())));
    }

    pub fn end_job(&mut self) {
        if let Some(job) = self.of_job.take() {
            self.conclude(job.0, job.1, job.2.args());
        }
    }

    /// The shards of all that has been noted must still be locked.
    #[inline(always)]
    pub fn commit(&mut self) {
        if self.owes_quotation
            && let Some(job) = self.of_job.take()
        {
            self.conclude(job.0, job.1, job.2.args());
        }
        if self.sheets.iter().all(Sheet::is_empty) {
            return;
        }
        self.has_news |= !self.sheets[1].is_empty();
        self.mark = self.engine.journal.commit(&mut self.sheets, self.stamp);
        self.sheets.iter_mut().for_each(Sheet::clear);
    }

    /// Gives away what has not been committed, while a long script is suspended.
    pub fn set_aside(&mut self) -> Unsent {
        Unsent(mem::take(&mut self.sheets))
    }

    pub fn take_back(&mut self, Unsent(sheets): Unsent) {
        debug_assert!(self.sheets.iter().all(Sheet::is_empty));
        self.sheets = sheets;
    }
}

pub(crate) struct Unsent([Sheet; 2]);
