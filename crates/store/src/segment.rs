//! A small open-addressed hash table for one range of hash space, with its part of the expiry index.

use std::sync::Arc;

use crate::bucket::{Bucket, LANES, Lanes};
use crate::entries::Entries;
use crate::entry::{Lease, Lifetime};
use crate::heap::Handle;
use crate::key::{Hash, Position};
use crate::time::UnixMillis;
use crate::value::Entry;
use pages::{Address, Pool, Span, prefetch};

/// A full-sized segment has 256 buckets. Rebuilding one takes some tens of microseconds.
pub(crate) const MAX_WIDTH: u8 = 8;
/// The bound of a bucket that has no deadline.
const UNBOUNDED: u32 = u32::MAX;
/// Collections that one sweep shows, give or take a bucket's.
const MAX_TENDED: usize = 16;
/// How far ahead of a walk over buckets their entries are fetched.
const LOOKAHEAD: usize = 3;

/// A lane of a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spot {
    pub bucket: u8,
    pub lane: u8,
}

impl Spot {
    #[inline]
    pub fn new(bucket: usize, lane: usize) -> Spot {
        Spot { bucket: bucket as u8, lane: lane as u8 }
    }
}

/// The most keys that a segment of `1 << width` buckets takes: seven eighths of its lanes.
pub(crate) const fn capacity(width: u8) -> usize {
    (LANES << width) * 7 / 8
}

/// A lookup reads one cache line of this.
#[repr(align(64))]
pub(crate) struct Segment {
    buckets: Span,
    /// How many leading bits of their position its keys share.
    pub depth: u8,
    /// How many further bits choose a key's home bucket.
    pub width: u8,
    /// What picks those bits out of a position.
    shift: u8,
    mask: u8,
    /// False only if it holds no [`Lease::Long`].
    pub may_hold_long_leases: bool,
    /// Whether its bounds are for collections that fall due too.
    has_reminders: bool,
    pub len: u16,
    pub volatile: u16,
    /// Blessed keys are among these.
    pub leases: u16,
    /// Those bits.
    prefix: u32,
    /// For each bucket, milliseconds from `base` to a time no later than any of its deadlines. Made on first use.
    bounds: Option<Box<Span>>,
    pub base: UnixMillis,
}

const _: () = assert!(size_of::<Segment>() == 64);

impl Segment {
    pub fn new(pool: &Arc<Pool>, start: Position, depth: u8, width: u8, base: UnixMillis) -> Segment {
        let buckets = pool.filled(size_of::<Bucket>() << width, 0);
        let may_hold_long_leases = false;
        Segment {
            buckets,
            depth,
            width,
            shift: Position::BITS as u8 - depth - width,
            mask: ((1u16 << width) - 1) as u8,
            may_hold_long_leases,
            has_reminders: false,
            len: 0,
            volatile: 0,
            leases: 0,
            prefix: start.prefix(depth) as u32,
            bounds: None,
            base,
        }
    }

    /// The first position in its range.
    pub fn start(&self) -> Position {
        Position(u64::from(self.prefix) << (Position::BITS - u32::from(self.depth)))
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.buckets.len() + self.bounds.as_ref().map_or(0, |bounds| bounds.len())
    }

    #[inline]
    pub fn bucket_count(&self) -> usize {
        1 << self.width
    }

    #[inline(always)]
    pub fn bucket(&self, index: usize) -> &Bucket {
        &self.buckets()[index]
    }

    #[inline(always)]
    fn buckets(&self) -> &[Bucket] {
        bytemuck::must_cast_slice(self.buckets.as_chunks::<{ size_of::<Bucket>() }>().0)
    }

    #[inline(always)]
    fn bucket_mut(&mut self, index: usize) -> &mut Bucket {
        bytemuck::must_cast_mut(&mut self.buckets.as_chunks_mut::<{ size_of::<Bucket>() }>().0[index])
    }

    /// Home buckets are in the order of positions, which is what lets a scan stop between any two.
    #[inline(always)]
    pub fn home(&self, position: Position) -> usize {
        (position.0 >> self.shift) as usize & usize::from(self.mask)
    }

    #[inline(always)]
    pub fn after(&self, bucket: usize) -> usize {
        (bucket + 1) & usize::from(self.mask)
    }

    /// The first lane with this hash's tag whose entry is accepted.
    #[inline(always)]
    pub fn find(&self, hash: Hash, mut accept: impl FnMut(Handle) -> bool) -> Option<(Spot, Handle)> {
        let home = self.home(hash.position());
        let mut index = home;
        loop {
            let bucket = self.bucket(index);
            for lane in bucket.matching(hash.tag()) {
                if accept(bucket.handles[lane]) {
                    return Some((Spot::new(index, lane), bucket.handles[lane]));
                }
            }
            index = self.after(index);
            if !bucket.was_passed() || index == home {
                return None;
            }
        }
    }

    /// The first lane with this hash's tag. `also` is shown the next in that bucket, in the rare case that there is one.
    #[inline(always)]
    pub fn guess(&self, hash: Hash, also: impl FnOnce(Handle)) -> Option<(Spot, Handle)> {
        let home = self.home(hash.position());
        let (bucket, mut lanes) = (self.bucket(home), self.bucket(home).matching(hash.tag()));
        let Some(lane) = lanes.next() else {
            return if bucket.was_passed() { self.find(hash, |_| true) } else { None };
        };
        if let Some(other) = lanes.next() {
            also(bucket.handles[other]);
        }
        Some((Spot::new(home, lane), bucket.handles[lane]))
    }

    /// What a new key with this hash and a deadline will probably lower, if any key here has a deadline.
    #[inline(always)]
    pub fn home_bound(&self, hash: Hash) -> Option<Address> {
        let bounds = self.bounds.as_ref()?;
        Some(Address::of(bounds.as_ptr().cast::<u32>().wrapping_add(self.home(hash.position()))))
    }

    /// The handle at a spot that may be out of date.
    #[inline(always)]
    pub fn handle_at(&self, spot: Spot) -> Option<Handle> {
        self.buckets().get(usize::from(spot.bucket))?.handle(spot.lane.into())
    }

    /// The segment must be below its capacity.
    #[inline]
    pub fn insert(&mut self, hash: Hash, handle: Handle, lifetime: Lifetime) -> Spot {
        let mut index = self.home(hash.position());
        loop {
            let bucket = self.bucket_mut(index);
            if let Some(lane) = bucket.vacant().next() {
                bucket.set_tag(lane, hash.tag());
                bucket.handles[lane] = handle;
                self.len += 1;
                if !lifetime.is_plain() {
                    self.set_lifetime(Spot::new(index, lane), lifetime);
                }
                return Spot::new(index, lane);
            }
            bucket.count_passer(1);
            index = self.after(index);
        }
    }

    #[inline]
    pub fn remove(&mut self, spot: Spot, hash: Hash) {
        self.set_lifetime(spot, Lifetime::default());
        self.bucket_mut(spot.bucket.into()).set_tag(spot.lane.into(), 0);
        self.len -= 1;
        let mut index = self.home(hash.position());
        while index != usize::from(spot.bucket) {
            self.bucket_mut(index).count_passer(-1);
            index = self.after(index);
        }
    }

    #[inline]
    pub fn set_handle(&mut self, spot: Spot, handle: Handle) {
        self.bucket_mut(spot.bucket.into()).handles[usize::from(spot.lane)] = handle;
    }

    #[inline]
    pub fn set_lifetime(&mut self, spot: Spot, lifetime: Lifetime) {
        let (index, lane) = (usize::from(spot.bucket), usize::from(spot.lane));
        let bucket = self.bucket_mut(index);
        let (was_volatile, was_lease) = (bucket.volatile().contains(lane), bucket.leased().contains(lane));
        bucket.mark(lane, lifetime);
        self.volatile = self.volatile - u16::from(was_volatile) + u16::from(lifetime.deadline.is_some());
        self.leases = self.leases - u16::from(was_lease) + u16::from(lifetime.lease != Lease::None);
        self.may_hold_long_leases |= lifetime.lease == Lease::Long;
        if let Some(deadline) = lifetime.deadline {
            self.lower_bound(index, deadline);
        }
    }

    pub fn remind(&mut self, spot: Spot, due: UnixMillis) {
        self.has_reminders = true;
        self.lower_bound(spot.bucket.into(), due);
    }

    #[inline(always)]
    fn lower_bound(&mut self, bucket: usize, time: UnixMillis) {
        let bound = self.bound_for(time);
        let slot = &mut self.bounds_mut()[bucket];
        *slot = bound.min(*slot);
    }

    #[inline]
    fn bound_for(&self, time: UnixMillis) -> u32 {
        time.since(self.base).clamp(0, i64::from(UNBOUNDED - 1)) as u32
    }

    #[inline]
    fn bounds_mut(&mut self) -> &mut [u32] {
        let make = || Box::new(self.buckets.pool().filled(size_of::<u32>() << self.width, u8::MAX));
        bytemuck::cast_slice_mut(self.bounds.get_or_insert_with(make))
    }

    #[inline]
    pub fn prefetch_entries(&self, bucket: usize, lanes: impl Fn(&Bucket) -> Lanes, entries: &Entries) {
        let bucket = self.bucket(bucket);
        lanes(bucket).for_each(|lane| entries.heap.prefetch_head(bucket.handles[lane]));
    }

    /// Every key's spot and handle. Their entries are fetched a little ahead.
    pub fn handles<'a>(&'a self, entries: &'a Entries) -> impl Iterator<Item = (Spot, Handle)> {
        (0..self.bucket_count()).flat_map(move |index| {
            self.prefetch_entries(self.after(index + LOOKAHEAD - 1), Bucket::occupied, entries);
            let bucket = self.bucket(index);
            bucket.occupied().map(move |lane| (Spot::new(index, lane), bucket.handles[lane]))
        })
    }

    /// Reads the buckets that may hold a dead key, and tightens their bounds. `reap` must remove each dead key that
    /// it is given. A collection that is due is shown to `tending` and forgotten; after a few of those the rest is
    /// left for the next call. Returns a time no later than any remaining deadline.
    pub fn sweep(
        &mut self,
        now: UnixMillis,
        entries: &mut Entries,
        mut tending: impl FnMut(Entry<'_>),
        mut reap: impl FnMut(&mut Segment, &mut Entries, Spot, Handle),
    ) -> UnixMillis {
        if self.volatile == 0 && !self.has_reminders {
            self.bounds = None;
            return UnixMillis::NEVER;
        }
        // Before the bounds run out of range they are all counted afresh from the present.
        let rebase = !(0..i64::from(UNBOUNDED / 2)).contains(&now.since(self.base));
        if rebase {
            self.base = now;
        }
        let reached = if rebase { UNBOUNDED - 1 } else { self.bound_for(now) };
        let (mut due, mut count) = ([0u8; 1 << MAX_WIDTH], 0);
        for (index, &bound) in self.bounds_mut().iter().enumerate() {
            due[count] = index as u8;
            count += usize::from(bound <= reached);
        }
        let due = &due[..count];
        due.iter().for_each(|&index| prefetch(self.bucket(index.into())));
        due.iter().take(LOOKAHEAD).for_each(|&index| self.prefetch_entries(index.into(), Bucket::volatile, entries));
        let mut shown = 0;
        for (turn, index) in due.iter().map(|&index| usize::from(index)).enumerate() {
            if shown >= MAX_TENDED {
                self.bounds_mut()[index] = 0;
                continue;
            }
            if let Some(&ahead) = due.get(turn + LOOKAHEAD) {
                self.prefetch_entries(ahead.into(), Bucket::volatile, entries);
            }
            let mut bound = UNBOUNDED;
            for lane in self.bucket(index).volatile() {
                let handle = self.bucket(index).handles[lane];
                match entries.get(handle).deadline().expect("the lane is marked") {
                    deadline if deadline < now => reap(self, entries, Spot::new(index, lane), handle),
                    deadline => bound = bound.min(self.bound_for(deadline)),
                }
            }
            if self.has_reminders {
                self.prefetch_entries(index, Bucket::occupied, entries);
                for entry in self.bucket(index).occupied().map(|lane| entries.get(self.bucket(index).handles[lane])) {
                    match entry.due() {
                        Some(due) if due < now => {
                            tending(entry);
                            shown += 1;
                        }
                        due => bound = due.map_or(bound, |due| bound.min(self.bound_for(due))),
                    }
                }
            }
            self.bounds_mut()[index] = bound;
        }
        match self.bounds_mut().iter().copied().fold(UNBOUNDED, u32::min) {
            _ if shown >= MAX_TENDED => UnixMillis(0),
            UNBOUNDED => {
                self.has_reminders = false;
                UnixMillis::NEVER
            }
            least => self.base.plus(least.into()),
        }
    }
}
