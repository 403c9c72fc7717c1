//! One database's keys in one shard, by extendible hashing: growth splits one segment, and shrinking merges two.

use crate::entries::Entries;
use crate::entry::Lifetime;
use crate::heap::Handle;
use crate::key::{Db, Hash, Hasher, Position};
use crate::segment::{MAX_WIDTH, Segment, Spot, capacity};
use crate::time::UnixMillis;
use crate::value::Entry;

/// Two segments merge at two thirds of the size at which one splits, so that a table does not do both by turns.
const MERGE_AT: usize = capacity(MAX_WIDTH) * 2 / 3;

/// A segment's number and a spot in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot {
    pub segment: u32,
    pub spot: Spot,
}

/// How many keys there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub keys: usize,
    /// Those with a deadline.
    pub volatile: usize,
    pub leases: usize,
    pub blessed: usize,
    /// Those that are blessed and have a deadline.
    pub blessed_volatile: usize,
    pub sum_of_deadlines: i128,
}

impl Census {
    #[inline]
    fn count(&mut self, lifetime: Lifetime, change: isize) {
        if let Some(deadline) = lifetime.deadline {
            self.volatile = self.volatile.wrapping_add_signed(change);
            self.leases = self.leases.wrapping_add_signed(change * isize::from(lifetime.lease.is_lock()));
            self.sum_of_deadlines += i128::from(deadline.0) * change as i128;
        }
        if lifetime.is_blessed() {
            self.blessed = self.blessed.wrapping_add_signed(change);
            self.blessed_volatile =
                self.blessed_volatile.wrapping_add_signed(change * isize::from(lifetime.deadline.is_some()));
        }
    }
}

impl std::ops::AddAssign for Census {
    fn add_assign(&mut self, other: Census) {
        self.keys += other.keys;
        self.volatile += other.volatile;
        self.leases += other.leases;
        self.blessed += other.blessed;
        self.blessed_volatile += other.blessed_volatile;
        self.sum_of_deadlines += other.sum_of_deadlines;
    }
}

pub(crate) struct Table {
    pub db: Db,
    depth: u8,
    /// A segment's number for each prefix of `depth` bits.
    directory: Vec<u32>,
    pub segments: Vec<Segment>,
    /// For each segment, a time no later than any of its deadlines.
    dues: Vec<UnixMillis>,
    /// The least of `dues`, or earlier.
    pub due: UnixMillis,
    pub census: Census,
    segment_bytes: usize,
    /// Where sampling for eviction goes on.
    pub hand: Position,
    /// While some of its keys are still to be saved: its database at the snapshot's instant, and where saving goes on.
    pub saving: Option<(Db, Position)>,
}

impl Table {
    pub fn new(db: Db, entries: &Entries) -> Table {
        let first = Segment::new(entries.heap.pool(), Position(0), 0, 0, UnixMillis(0));
        Table {
            db,
            depth: 0,
            directory: vec![0],
            segment_bytes: first.memory(),
            segments: vec![first],
            dues: vec![UnixMillis::NEVER],
            due: UnixMillis::NEVER,
            census: Census::default(),
            hand: Position(0),
            saving: None,
        }
    }

    #[inline]
    pub fn memory(&self) -> usize {
        let each = size_of::<Segment>() + size_of::<UnixMillis>();
        size_of::<Table>() + self.segment_bytes + self.segments.len() * each + self.directory.len() * size_of::<u32>()
    }

    #[inline(always)]
    pub fn number_at(&self, position: Position) -> usize {
        self.directory[position.prefix(self.depth)] as usize
    }

    #[inline(always)]
    pub fn segment_at(&self, position: Position) -> &Segment {
        &self.segments[self.number_at(position)]
    }

    #[inline(always)]
    pub fn find(&self, hash: Hash, accept: impl FnMut(Handle) -> bool) -> Option<(Slot, Handle)> {
        let number = self.number_at(hash.position());
        let (spot, handle) = self.segments[number].find(hash, accept)?;
        Some((Slot { segment: number as u32, spot }, handle))
    }

    /// Adds a key that is not there.
    #[inline(always)]
    pub fn insert(
        &mut self,
        hash: Hash,
        handle: Handle,
        lifetime: Lifetime,
        entries: &Entries,
        hasher: &Hasher,
    ) -> Slot {
        let mut number = self.number_at(hash.position());
        while usize::from(self.segments[number].len) >= capacity(self.segments[number].width) {
            self.grow(number, entries, hasher);
            number = self.number_at(hash.position());
        }
        self.census.keys += 1;
        self.census.count(lifetime, 1);
        let spot = self.write(number, lifetime.deadline, |segment| segment.insert(hash, handle, lifetime));
        Slot { segment: number as u32, spot }
    }

    #[inline]
    pub fn set_handle(&mut self, slot: Slot, handle: Handle) {
        self.segments[slot.segment as usize].set_handle(slot.spot, handle);
    }

    #[inline]
    pub fn set_lifetime(&mut self, slot: Slot, old: Lifetime, new: Lifetime) {
        self.census.count(old, -1);
        self.census.count(new, 1);
        // A bound holds for a later deadline too, and is in a cache line that has not been fetched.
        if old.lease == new.lease && old.deadline.is_some() && old.deadline <= new.deadline {
            return;
        }
        self.write(slot.segment as usize, new.deadline, |segment| segment.set_lifetime(slot.spot, new));
    }

    pub fn remind(&mut self, slot: Slot, due: UnixMillis) {
        self.write(slot.segment as usize, Some(due), |segment| segment.remind(slot.spot, due));
    }

    /// Lets `change` put a key with this deadline into a segment, and keeps the upper levels of the index true.
    #[inline(always)]
    fn write<T>(&mut self, number: usize, deadline: Option<UnixMillis>, change: impl FnOnce(&mut Segment) -> T) -> T {
        let segment = &mut self.segments[number];
        let Some(deadline) = deadline else { return change(segment) };
        self.segment_bytes -= segment.memory();
        let result = change(segment);
        self.segment_bytes += segment.memory();
        self.dues[number] = self.dues[number].min(deadline);
        self.due = self.due.min(deadline);
        result
    }

    /// Removes a key and its entry.
    #[inline]
    pub fn remove(&mut self, slot: Slot, handle: Handle, hash: Hash, entries: &mut Entries, hasher: &Hasher) {
        let number = slot.segment as usize;
        unlink(&mut self.segments[number], &mut self.census, entries, slot.spot, handle, hash);
        self.shrink(number, entries, hasher);
    }

    /// Removes the dead keys of one segment that fell due before `cutoff`, showing each to `dying` first, with whether it is unsaved. Shows
    /// the collections that are due to `tending`.
    pub fn expire(
        &mut self,
        cutoff: UnixMillis,
        now: UnixMillis,
        entries: &mut Entries,
        hasher: &Hasher,
        mut dying: impl FnMut(Entry<'_>, bool),
        tending: impl FnMut(Entry<'_>),
    ) {
        if let Some(number) = self.dues.iter().position(|&due| due < cutoff) {
            let segment = &mut self.segments[number];
            self.segment_bytes -= segment.memory();
            self.dues[number] = segment.sweep(now, entries, tending, |segment, entries, spot, handle| {
                let hash = hasher.key(entries.get(handle).key()).hash;
                dying(entries.get(handle), entries.is_unsaved(entries.get(handle)));
                unlink(segment, &mut self.census, entries, spot, handle, hash);
            });
            self.segment_bytes += segment.memory();
            entries.heap.version += 1;
            self.shrink(number, entries, hasher);
        }
        self.due = self.dues.iter().copied().fold(UnixMillis::NEVER, UnixMillis::min);
    }

    /// Shows the keys of one home bucket, from position `from` on, and returns where the next bucket starts.
    pub fn scan<'a>(
        &self,
        from: Position,
        entries: &'a Entries,
        hasher: &Hasher,
        mut visit: impl FnMut(Entry<'a>),
    ) -> Option<Position> {
        let segment = self.segment_at(from);
        let (home, next) = (segment.home(from), from.after_prefix(segment.depth + segment.width));
        segment.prefetch_entries(segment.after(home + 1), |bucket| bucket.occupied(), entries);
        let mut index = home;
        loop {
            let bucket = segment.bucket(index);
            for entry in bucket.occupied().map(|lane| entries.get(bucket.handles[lane])) {
                let position = hasher.key(entry.key()).hash.position();
                if position >= from && next.is_none_or(|next| position < next) {
                    visit(entry);
                }
            }
            index = segment.after(index);
            if !bucket.was_passed() || index == home {
                return next;
            }
        }
    }

    /// Takes a segment out of a table that is being thrown away, and is no longer searched.
    pub fn pop_segment(&mut self) -> Option<Segment> {
        self.segments.pop().inspect(|segment| self.segment_bytes -= segment.memory())
    }

    #[cold]
    fn grow(&mut self, number: usize, entries: &Entries, hasher: &Hasher) {
        let (start, &Segment { depth, width, .. }) = (self.segments[number].start(), &self.segments[number]);
        if width < MAX_WIDTH {
            return self.rebuild(&[number], &[start], depth, width + 1, entries, hasher);
        }
        if depth == self.depth {
            self.directory = self.directory.iter().flat_map(|&number| [number; 2]).collect();
            self.depth += 1;
        }
        let upper = start.after_prefix(depth + 1).expect("a lower half has an upper one");
        self.rebuild(&[number], &[start, upper], depth + 1, width, entries, hasher);
    }

    #[inline]
    fn shrink(&mut self, number: usize, entries: &Entries, hasher: &Hasher) {
        if usize::from(self.segments[number].len) <= MERGE_AT / 2 {
            self.shrink_sparse(self.segments[number].start(), entries, hasher);
        }
    }

    fn shrink_sparse(&mut self, position: Position, entries: &Entries, hasher: &Hasher) {
        loop {
            let number = self.number_at(position);
            let (start, &Segment { depth, width, len, .. }) = (self.segments[number].start(), &self.segments[number]);
            if depth == 0 {
                if width == 0 || usize::from(len) > capacity(width) / 3 {
                    return;
                }
                self.rebuild(&[number], &[start], 0, width - 1, entries, hasher);
                continue;
            }
            let twin_start = Position(start.0 ^ 1 << (Position::BITS - u32::from(depth)));
            let twin = self.number_at(twin_start);
            if self.segments[twin].depth != depth || usize::from(len + self.segments[twin].len) > MERGE_AT {
                return;
            }
            let old = [number.max(twin), number.min(twin)];
            self.rebuild(&old, &[start.min(twin_start)], depth - 1, width, entries, hasher);
            if self.segments.iter().all(|segment| segment.depth < self.depth) {
                self.directory = self.directory.iter().step_by(2).copied().collect();
                self.depth -= 1;
                self.segments.shrink_to_fit();
                self.dues.shrink_to_fit();
            }
        }
    }

    /// Moves the keys of the `old` segments, whose numbers are in falling order, into new ones with these `starts`.
    fn rebuild(
        &mut self,
        old: &[usize],
        starts: &[Position],
        depth: u8,
        width: u8,
        entries: &Entries,
        hasher: &Hasher,
    ) {
        let base = self.segments[old[0]].base;
        let fresh = |&start| (Segment::new(entries.heap.pool(), start, depth, width, base), UnixMillis::NEVER);
        let mut new: Vec<_> = starts.iter().map(fresh).collect();
        let choice = starts.len() - 1;
        for &number in old {
            self.segments[number].handles(entries).for_each(|(_, handle)| {
                let entry = entries.get(handle);
                let (hash, lifetime) = (hasher.key(entry.key()).hash, entry.lifetime());
                let (segment, due) = &mut new[hash.position().prefix(depth) & choice];
                let spot = segment.insert(hash, handle, lifetime);
                *due = lifetime.deadline.unwrap_or(UnixMillis::NEVER).min(*due);
                if let Some(time) = entry.due() {
                    segment.remind(spot, time);
                    *due = time.min(*due);
                }
            });
            self.segment_bytes -= self.segments.swap_remove(number).memory();
            self.dues.swap_remove(number);
            if number < self.segments.len() {
                self.point_at(number);
            }
        }
        for (segment, due) in new {
            self.segment_bytes += segment.memory();
            self.segments.push(segment);
            self.dues.push(due);
            self.point_at(self.segments.len() - 1);
        }
    }

    fn point_at(&mut self, number: usize) {
        let (start, &Segment { depth, .. }) = (self.segments[number].start(), &self.segments[number]);
        self.directory[start.prefix(self.depth)..][..1 << (self.depth - depth)].fill(number as u32);
    }
}

#[inline]
fn unlink(segment: &mut Segment, census: &mut Census, entries: &mut Entries, spot: Spot, handle: Handle, hash: Hash) {
    census.keys -= 1;
    census.count(entries.get(handle).lifetime(), -1);
    segment.remove(spot, hash);
    entries.remove(handle);
}
