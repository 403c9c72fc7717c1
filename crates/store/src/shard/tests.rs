//! A shard against a plain map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use fastrand::Rng;

use pages::Text;

use super::*;
use crate::{Lease, Value};

const START: UnixMillis = UnixMillis(1_800_000_000_000);
const EVERY_KEY: Sample = Sample { volatile_only: false, leases_too: true };

struct Rig {
    shard: Shard,
    pool: Arc<Pool>,
    hasher: Hasher,
    model: BTreeMap<(Db, Vec<u8>), (Vec<u8>, Lifetime)>,
    now: UnixMillis,
}

impl Rig {
    fn new(seed: u64) -> Rig {
        let (pool, hasher) = (Arc::new(Pool::default()), Hasher::seeded(seed));
        Rig { shard: Shard::new(pool.clone(), hasher.clone()), pool, hasher, model: BTreeMap::new(), now: START }
    }

    fn find(&self, db: Db, name: &[u8]) -> Option<Place> {
        self.shard.find(db, self.hasher.key(name))
    }

    fn set(&mut self, db: Db, name: &[u8], value: Vec<u8>, lifetime: Lifetime) {
        let record = &Record { value: Value::String(Text::Bytes(&value)), lifetime, stamp: Stamp(0), edited: false };
        match self.find(db, name) {
            Some(place) => self.shard.replace(place, name, record),
            None => self.shard.insert(db, self.hasher.key(name), record),
        };
        self.model.insert((db, name.to_vec()), (value, lifetime));
    }

    fn remove(&mut self, db: Db, name: &[u8]) {
        let place = self.find(db, name);
        assert_eq!(place.is_some(), self.model.remove(&(db, name.to_vec())).is_some());
        place.into_iter().for_each(|place| self.shard.remove(place, self.hasher.key(name).hash));
    }

    fn fill(&mut self, numbers: std::ops::Range<usize>, size: usize, lifetime: Lifetime) {
        numbers.for_each(|number| self.set(0, &name(number), vec![number as u8; size], lifetime));
    }

    fn expire(&mut self) {
        while self.shard.due() < self.now {
            self.shard.expire(
                self.now,
                self.now,
                |db, entry| {
                    assert!(entry.is_dead(self.now));
                    self.model.remove(&(db, entry.key().to_vec())).expect("a key dies once");
                },
                |_, _| panic!("a string is never due"),
            );
        }
        assert!(self.model.values().all(|(_, lifetime)| lifetime.deadline.is_none_or(|end| end >= self.now)));
    }

    fn tidy(&mut self) {
        while self.shard.compact(16) {}
        while self.pool.purge() {}
    }

    fn check(&self) {
        let (mut found, mut censuses) = (BTreeMap::new(), BTreeMap::<Db, Census>::new());
        for (db, _) in self.shard.databases() {
            let mut from = Some(Position(0));
            while let Some(position) = from {
                from = self.shard.scan(db, position, |entry| {
                    let twin = found
                        .insert((db, entry.key().to_vec()), (entry.plain_string().unwrap().to_vec(), entry.lifetime()));
                    assert!(twin.is_none());
                });
            }
        }
        assert!(found == self.model);
        for ((db, name), (_, lifetime)) in &self.model {
            assert!(self.find(*db, name).is_some());
            *censuses.entry(*db).or_default() += Census {
                keys: 1,
                volatile: lifetime.deadline.is_some().into(),
                leases: lifetime.lease.is_lock().into(),
                blessed: lifetime.is_blessed().into(),
                blessed_volatile: (lifetime.is_blessed() && lifetime.deadline.is_some()).into(),
                sum_of_deadlines: lifetime.deadline.map_or(0, |deadline| deadline.0.into()),
            };
        }
        assert_eq!(self.shard.databases().collect::<BTreeMap<_, _>>(), censuses);
        if !self.shard.has_garbage() {
            let bytes = |counts: fn(Lifetime) -> bool| {
                let entries = self.model.keys().map(|(db, name)| self.shard.entry(self.find(*db, name).unwrap()));
                entries.filter(|entry| counts(entry.lifetime())).map(Entry::memory).sum::<usize>()
            };
            assert_eq!(self.shard.entries.volatile_bytes, bytes(|it| it.deadline.is_some() && !it.is_blessed()));
            assert_eq!(self.shard.blessed_bytes(), bytes(Lifetime::is_blessed));
            assert_eq!(self.shard.usage().data as usize, bytes(|_| true) + self.shard.table_bytes());
        }
    }

    fn random_lifetime(&self, random: &mut Rng) -> Lifetime {
        let deadline = match random.u8(..8) {
            0..2 => return Lifetime::default(),
            2 => return Lifetime { deadline: None, lease: Lease::Blessed },
            3..6 => self.now.plus(random.i64(0..3000)),
            6 => self.now.plus(random.i64(0..1 << 34)),
            _ => UnixMillis(random.i64(1..)),
        };
        Lifetime {
            deadline: Some(deadline),
            lease: [Lease::None, Lease::Brief, Lease::Long, Lease::Blessed][random.usize(..4)],
        }
    }

    fn random_step(&mut self, random: &mut Rng, keys: usize) {
        let (db, number) = (random.u16(..6).saturating_sub(3), random.usize(..keys));
        let name = match number % 1000 {
            0 => name(number).repeat(4000),
            1 => name(number).repeat(30),
            2 => vec![],
            _ => name(number),
        };
        let size = match random.u16(..1000) {
            0..2 => random.usize(30_000..70_000),
            2..50 => random.usize(..3000),
            _ => random.usize(..60),
        };
        let (lifetime, place) = (self.random_lifetime(random), self.find(db, &name));
        match (random.u32(..100_000), place) {
            (0..2, _) => {
                let db = random.bool().then_some(db);
                self.shard.flush(db);
                self.model.retain(|(other, _), _| db.is_some_and(|db| db != *other));
            }
            (2..6, _) => {
                self.shard.swap_databases(0, db);
                let swap = |other| [db, 0, other][[0, db, other].iter().position(|&which| which == other).unwrap()];
                self.model =
                    self.model.iter().map(|((db, name), old)| ((swap(*db), name.clone()), old.clone())).collect();
            }
            (6..60, _) => {
                self.now = self.now.plus(if random.u8(..20) == 0 { 1 << 32 } else { random.i64(-50..500) });
                self.expire();
            }
            (60..2000, _) => drop(self.shard.compact(8)),
            (2000..12_000, Some(place)) => {
                self.shard.set_lifetime(place, lifetime);
                self.model.get_mut(&(db, name)).unwrap().1 = lifetime;
            }
            (12_000..22_000, Some(place)) => {
                let (value, _) = self.model.get_mut(&(db, name)).unwrap();
                value.resize(value.len().max(size + 1), 0);
                value[size] = 0xee;
                self.shard.edit(place, size + 1).1[size] = 0xee;
            }
            (22_000..40_000, _) => self.remove(db, &name),
            _ => self.set(db, &name, vec![random.u8(..); size], lifetime),
        }
    }
}

/// Passes on each key with its value, and now and then says that it is full.
struct Fitful(mpsc::Sender<(Db, Vec<u8>, Vec<u8>)>);

impl Sink for Fitful {
    fn save(&mut self, db: Db, entry: Entry<'_>) {
        self.0.send((db, entry.key().to_vec(), entry.plain_string().unwrap().to_vec())).unwrap();
    }

    fn is_full(&self) -> bool {
        fastrand::u16(..10_000) == 0
    }
}

fn name(number: usize) -> Vec<u8> {
    format!("key:{number:08}").into_bytes()
}

#[test]
fn random_operations_agree_with_a_plain_map() {
    for (seed, keys) in [(1, 30), (2, 2000), (3, 30_000)] {
        let (mut rig, mut random) = (Rig::new(seed), Rng::with_seed(seed));
        for _ in 0..10 {
            (0..20_000).for_each(|_| rig.random_step(&mut random, keys));
            rig.check();
        }
        rig.shard.flush(None);
        rig.tidy();
        assert_eq!((rig.shard.usage(), rig.pool.resident(), rig.pool.frozen()), (Usage::default(), 0, 0));
    }
}

#[test]
fn a_scan_shows_each_lasting_key_once_while_the_table_grows_and_shrinks() {
    let (mut rig, mut seen, mut from) = (Rig::new(4), Vec::new(), Some(Position(0)));
    rig.fill(0..500, 1, Lifetime::default());
    for turn in 0.. {
        let Some(position) = from else { break };
        from = rig.shard.scan(0, position, |entry| seen.push(entry.key().to_vec()));
        match turn % 90 {
            3 => rig.fill(500..12_000, 1, Lifetime::default()),
            80 => (500..12_000).for_each(|number| rig.remove(0, &name(number))),
            _ => {}
        }
    }
    let distinct: BTreeSet<_> = seen.iter().cloned().collect();
    assert_eq!(distinct.len(), seen.len());
    assert!((0..500).all(|number| distinct.contains(&name(number))));
}

#[test]
fn a_snapshot_has_each_key_once_as_it_was_whatever_happens_meanwhile() {
    let befores: [fn(&mut Rig); 3] = [
        |_| {},
        |rig| rig.set(1, b"other", vec![1], Lifetime::default()),
        |rig| {
            rig.set(1, b"flushed", vec![1], Lifetime::default());
            rig.shard.flush(Some(1));
            rig.model.retain(|(db, _), _| *db == 0);
        },
    ];
    let meanwhiles: [fn(&mut Rig, &mut Rng); 4] = [
        |_, _| {},
        |rig, random| (0..300).for_each(|_| rig.set(0, &name(random.usize(..60_000)), vec![7; 9], Lifetime::default())),
        |rig, _| _ = rig.shard.compact(8),
        |rig, random| (0..300).for_each(|_| rig.random_step(random, 60_000)),
    ];
    for (seed, (before, meanwhile)) in (0..).zip(befores.iter().flat_map(|before| meanwhiles.map(|it| (before, it)))) {
        let (mut rig, mut random, (sender, saved)) = (Rig::new(seed), Rng::with_seed(seed), mpsc::channel());
        fastrand::seed(seed);
        rig.fill(0..50_000, 1, Lifetime::default());
        // The holes are in every chunk, and most are in the last, which is therefore drained first.
        (0..50_000).filter(|&number| random.usize(..100_000) < number).for_each(|number| rig.remove(0, &name(number)));
        before(&mut rig);
        let expected: Vec<_> =
            rig.model.iter().map(|((db, name), (value, _))| (*db, name.clone(), value.clone())).collect();
        rig.shard.begin_saving(Box::new(Fitful(sender)));
        for step in 0.. {
            rig.shard.save_some();
            if !rig.shard.is_saving() {
                break;
            } else if step > 2 {
                meanwhile(&mut rig, &mut random);
            }
        }
        let mut saved: Vec<_> = saved.iter().collect();
        saved.sort();
        assert!(saved == expected, "{} keys of {} with seed {seed}", saved.len(), expected.len());
    }
}

#[test]
fn deleting_most_keys_gives_their_pages_back() {
    let mut rig = Rig::new(5);
    rig.fill(0..100_000, 150, Lifetime::default());
    (0..100_000).filter(|number| number % 5 != 0).for_each(|number| rig.remove(0, &name(number)));
    rig.tidy();
    rig.check();
    assert!(rig.pool.resident() < 20_000 * 195, "{} bytes", rig.pool.resident());
}

#[test]
fn a_key_costs_little_beyond_its_own_bytes() {
    for (lifetime, most) in [(Lifetime::default(), 18), (Lifetime { deadline: Some(START), lease: Lease::None }, 24)] {
        let mut rig = Rig::new(6);
        for count in [40_000, 50_000, 60_000, 70_000] {
            rig.fill(rig.model.len()..count, 32, lifetime);
            rig.tidy();
            assert!(rig.pool.resident() / count - (12 + 32) <= most, "{} bytes for {count}", rig.pool.resident());
        }
    }
}

#[test]
fn a_shared_value_counts_once_and_is_copied_to_be_changed() {
    let mut rig = Rig::new(7);
    rig.fill(0..1, 100_000, Lifetime::default());
    let Some(Text::Blob(blob)) = rig.shard.entry(rig.find(0, &name(0)).unwrap()).plain_string() else {
        panic!("a blob")
    };
    let (blob, alone) = (blob.clone(), rig.shard.usage().data);
    let record = &Record {
        value: Value::String(Text::Blob(&blob)),
        lifetime: Lifetime::default(),
        stamp: Stamp(0),
        edited: false,
    };
    let twin = rig.shard.insert(0, rig.hasher.key(b"twin"), record);
    assert!(rig.shard.usage().data < alone + 100);
    rig.shard.edit(twin, 0).1[0] = 9;
    rig.remove(0, &name(0));
    assert_eq!((blob.bytes()[0], rig.pool.frozen()), (0, blob.memory()));
    drop(blob);
    assert_eq!(rig.pool.frozen(), 0);
}

#[test]
fn sampling_reaches_every_key_that_qualifies_and_no_other() {
    let (mut rig, mut random) = (Rig::new(8), Rng::with_seed(8));
    rig.fill(0..9000, 1, Lifetime::default());
    rig.fill(9000..9100, 1, Lifetime { deadline: Some(START), lease: Lease::None });
    rig.fill(9100..9500, 1, Lifetime { deadline: Some(START), lease: Lease::Brief });
    rig.fill(9500..9900, 1, Lifetime { deadline: None, lease: Lease::Blessed });
    rig.fill(9900..9950, 1, Lifetime { deadline: Some(START), lease: Lease::Blessed });
    let spare_leases = Sample { leases_too: false, ..EVERY_KEY };
    for (sample, expected) in
        [(EVERY_KEY, 0..9500), (spare_leases, 0..9100), (Sample { volatile_only: true, ..spare_leases }, 9000..9100)]
    {
        let mut places = Vec::new();
        for _ in 0..1000 {
            assert_eq!(rig.shard.sample(sample, 10, &mut random, |place, _| places.push(place)), expected.len());
        }
        let seen: BTreeSet<_> = places.into_iter().map(|place| rig.shard.entry(place).key().to_vec()).collect();
        assert_eq!(seen, expected.map(name).collect());
    }
}

#[test]
fn a_review_revokes_only_the_leases_that_end_late() {
    let mut rig = Rig::new(9);
    rig.fill(0..4000, 1, Lifetime { deadline: Some(START.plus(10)), lease: Lease::Long });
    rig.fill(4000..4100, 1, Lifetime { deadline: Some(START), lease: Lease::Long });
    let (mut walk, mut revoked) = (Some(Walk::default()), 0);
    while let Some(stop) = walk {
        walk = rig.shard.review_leases(stop, START, |_, _| revoked += 1);
    }
    assert_eq!((revoked, rig.shard.census(0).leases, rig.shard.usage().long_leases), (4000, 100, 0));
}

#[test]
fn keys_that_grow_and_shrink_by_turns_soon_stop_being_enrolled() {
    for (low, high) in [(10, 50), (8000, 8100)] {
        let mut rig = Rig::new(1);
        for (name, len) in (0..3).flat_map(|_| 0..500u16).flat_map(|name| [(name, high), (name, low)]) {
            rig.set(0, &name.to_le_bytes(), vec![0; len], Lifetime::default());
        }
        assert!(!rig.shard.passes_gate(Measure::Bytes, high));
    }
}
