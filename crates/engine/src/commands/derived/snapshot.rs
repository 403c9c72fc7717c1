//! A command's sources, frozen for a job.

use std::collections::HashMap;

use collections::{Collection, Contents};
use pages::Text;
use store::{Compressed, Entry, Inflater};

use super::Source;
use crate::commands::strings::frozen::Frozen;
use crate::keyspace::Keyspace;

/// How some keys differ from a snapshot of them.
#[derive(Default)]
pub(super) struct Drift {
    /// One that existed no longer does.
    pub has_gone: bool,
    /// One differs in any other way, or the destination has gone: a result made of that would bring it back.
    pub has_changed: bool,
}

/// What a key held.
pub(in crate::commands) enum Version {
    Missing,
    String(Frozen),
    Compressed(Vec<u8>),
    Collection(Collection),
}

impl Version {
    pub fn of(source: Source<'_>) -> Version {
        match source {
            Source::Missing => Version::Missing,
            Source::String(text) => Version::String(Frozen::of(Some(text))),
            Source::Compressed(compressed) => Version::Compressed(compressed.frame().to_vec()),
            Source::Collection(contents) => Version::Collection(contents.freeze()),
        }
    }

    #[inline]
    pub fn source(&self) -> Source<'_> {
        match self {
            Version::Missing => Source::Missing,
            Version::String(Frozen::Copied(bytes)) => Source::String(Text::Bytes(bytes)),
            Version::String(Frozen::Shared(blob)) => Source::String(Text::Blob(blob)),
            Version::Compressed(frame) => Source::Compressed(Compressed::from_frame(frame)),
            Version::Collection(collection) => Source::Collection(collection.contents()),
        }
    }

    pub fn is_still(&self, now: Source<'_>) -> bool {
        match (now, self.source()) {
            (Source::Missing, Source::Missing) => true,
            (Source::String(Text::Bytes(now)), Source::String(Text::Bytes(then))) => now == then,
            (Source::Compressed(now), Source::Compressed(then)) => now == then,
            (Source::Compressed(now), Source::String(then)) => Inflater::default().inflate(now) == then.bytes(),
            // A write to a blob that is shared copies it.
            (Source::String(Text::Blob(now)), Source::String(Text::Blob(then))) => std::sync::Arc::ptr_eq(now, then),
            (Source::Collection(now), Source::Collection(then)) => now.is_still(then),
            _ => false,
        }
    }

    /// The bytes of a value that is too small to share.
    pub fn copied(&self) -> usize {
        match self {
            Version::String(Frozen::Copied(bytes))
            | Version::Compressed(bytes)
            | Version::Collection(Collection::Packed(_, bytes)) => bytes.len(),
            _ => 0,
        }
    }

    /// What it alone keeps of a value that it shared.
    pub fn kept(&self) -> usize {
        match self {
            Version::String(string) => string.kept(),
            Version::Collection(Collection::Paged(paged)) => paged.kept(),
            _ => 0,
        }
    }
}

/// Sources at one instant. A key is frozen once, however often it is named, and a compressed string is inflated.
pub(in crate::commands) struct Snapshot {
    names: Vec<Box<[u8]>>,
    versions: Vec<Version>,
    /// For each source, its place among those.
    places: Vec<usize>,
    /// The bytes of all this but for what it shares with keys.
    copied: usize,
    /// The bytes of data that the keys held.
    pub(super) data: usize,
}

impl Snapshot {
    pub(super) fn take<'k>(keys: &Keyspace, names: impl Iterator<Item = &'k [u8]>) -> Snapshot {
        let (mut distinct, mut versions, mut seen, mut copied) = (Vec::new(), Vec::new(), HashMap::new(), 0);
        let (mut data, mut inflater) = (0, Inflater::default());
        let mut add = |name: &[u8]| {
            let entry = keys.find(name);
            let source = match Source::of(entry) {
                Source::Compressed(compressed) => Source::String(Text::Bytes(inflater.inflate(compressed))),
                source => source,
            };
            data += entry.map_or(0, Entry::memory);
            let packed = if let Source::Collection(Contents::Packed(_, bytes)) = source { bytes.len() } else { 0 };
            copied += size_of::<(Box<[u8]>, Version)>() + name.len() + packed;
            distinct.push(name.into());
            versions.push(Version::of(source));
            versions.len() - 1
        };
        let places: Vec<_> = names.map(|name| *seen.entry(name).or_insert_with(|| add(name))).collect();
        Snapshot { names: distinct, versions, copied: copied + size_of_val(&places[..]), places, data }
    }

    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Source<'_> {
        self.versions[self.places[index]].source()
    }

    pub(super) fn drift(&self, keys: &Keyspace, destination: &[u8]) -> Drift {
        let mut drift = Drift::default();
        for (name, version) in self.names.iter().zip(&self.versions) {
            match Source::of(keys.find(name)) {
                now if version.is_still(now) => {}
                Source::Missing => {
                    drift.has_gone = true;
                    drift.has_changed |= **name == *destination;
                }
                _ => drift.has_changed = true,
            }
        }
        drift
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.places.iter().map(|&place| &*self.names[place])
    }

    pub(super) fn memory(&self) -> usize {
        let of = |version: &Version| if let Version::String(string) = version { string.memory() } else { 0 };
        self.copied + self.versions.iter().map(of).sum::<usize>()
    }

    pub(super) fn kept(&self) -> usize {
        // Its strings are in its memory.
        self.versions.iter().filter(|version| matches!(version, Version::Collection(_))).map(Version::kept).sum()
    }
}
