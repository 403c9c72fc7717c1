//! Picking keys without being told their names: for eviction, and for `RANDOMKEY`.

use super::{Place, Shard};
use crate::bucket::{Bucket, LANES, Lanes};
use crate::entry::{Lease, Lifetime};
use crate::key::Db;
use crate::segment::{Segment, Spot};
use crate::table::{Census, Slot, Table};
use crate::value::Entry;
use pages::{Address, prefetch};

/// The most buckets that one call looks at, where few keys qualify.
const MAX_BUCKETS: usize = 1024;

/// Buckets are fetched this far ahead of the hand, which is usually for the next call.
const BUCKETS_AHEAD: usize = 6;

/// Which keys may be picked. A blessed one never is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub volatile_only: bool,
    pub leases_too: bool,
}

impl Sample {
    #[inline]
    pub fn admits(self, lifetime: Lifetime) -> bool {
        (!self.volatile_only || lifetime.deadline.is_some())
            && (lifetime.lease == Lease::None || self.leases_too && lifetime.lease.is_lock())
    }

    fn in_table(self, table: &Table) -> usize {
        let Census { keys, volatile, leases, blessed, blessed_volatile, .. } = table.census;
        let unblessed = if self.volatile_only { volatile - blessed_volatile } else { keys - blessed };
        unblessed - if self.leases_too { 0 } else { leases }
    }

    /// False means that it has none. A segment does not know which of the keys that it spares have a deadline.
    #[inline]
    fn may_be_in(self, segment: &Segment, census: &Census) -> bool {
        let spared = if self.leases_too { 0 } else { segment.leases };
        let spared_volatile = if census.blessed == census.blessed_volatile { spared } else { 0 };
        segment.len > spared && (!self.volatile_only || segment.volatile > spared_volatile)
    }

    #[inline]
    fn lanes(self, bucket: &Bucket) -> Lanes {
        let lanes = if self.volatile_only { bucket.volatile() } else { bucket.occupied() };
        if self.leases_too { lanes } else { lanes.without(bucket.leased()) }
    }
}

impl Shard {
    /// Shows where about `wanted` keys of one database are, without reading their entries, and returns how many keys of the shard qualify.
    ///
    /// A hand sweeps round each table, so every key is shown once before any is shown again. The order of hashes has
    /// nothing to do with use, which makes that as fair as random choice and kinder to the processor's cache.
    pub fn sample(
        &mut self,
        sample: Sample,
        wanted: usize,
        random: &mut fastrand::Rng,
        mut visit: impl FnMut(Place, Address),
    ) -> usize {
        let total = self.tables.iter().map(|table| sample.in_table(table)).sum();
        if total == 0 {
            return 0;
        }
        let mut skip = random.usize(..total);
        let holds_pick = |table: &Table| skip.checked_sub(sample.in_table(table)).map(|rest| skip = rest).is_none();
        let number = self.tables.iter().position(holds_pick).expect("the pick is below the total");
        let (table, entries) = (&mut self.tables[number], &self.entries);

        let (wanted, mut count) = (wanted.min(sample.in_table(table)), 0);
        for _ in 0..MAX_BUCKETS {
            let segment_number = table.number_at(table.hand);
            let segment = &table.segments[segment_number];
            if !sample.may_be_in(segment, &table.census) {
                table.hand = table.hand.after_prefix(segment.depth).unwrap_or_default();
                continue;
            }
            let index = segment.home(table.hand);
            prefetch(segment.bucket(segment.after(index + BUCKETS_AHEAD)));
            let bucket = segment.bucket(index);
            for lane in sample.lanes(bucket) {
                let slot = Slot { segment: segment_number as u32, spot: Spot::new(index, lane) };
                let handle = bucket.handles[lane];
                // Only its entry tells a blessed key from a lease.
                if sample.leases_too && entries.get(handle).lifetime().is_blessed() {
                    continue;
                }
                visit(Place { table: number as u16, slot, handle }, Address::of(entries.heap.address(handle)));
                count += 1;
            }
            table.hand = table.hand.after_prefix(segment.depth + segment.width).unwrap_or_default();
            if count >= wanted {
                break;
            }
        }

        total
    }

    /// The entry at a place that was sampled before the shard last changed, if there still is one.
    #[inline(always)]
    pub fn revisit(&self, place: Place) -> Option<Entry<'_>> {
        let segment = self.tables.get(usize::from(place.table))?.segments.get(place.slot.segment as usize)?;
        (segment.handle_at(place.slot.spot)? == place.handle).then(|| self.entry(place))
    }

    /// A key of the database, dead or alive.
    pub fn random(&self, db: Db, random: &mut fastrand::Rng) -> Option<Place> {
        let number = self.table_number(db).ok()?;
        let table = Some(&self.tables[number]).filter(|table| table.census.keys > 0)?;
        // Sparse segments are merged, so a try seldom misses.
        std::iter::repeat_with(|| {
            let segment = random.usize(..table.segments.len());
            let bucket = random.usize(..table.segments[segment].bucket_count());
            let spot = Spot::new(bucket, random.usize(..LANES));
            let handle = table.segments[segment].handle_at(spot)?;
            Some(Place { table: number as u16, slot: Slot { segment: segment as u32, spot }, handle })
        })
        .find_map(|place| place)
    }
}
