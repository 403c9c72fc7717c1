use std::collections::BTreeMap;

use super::*;
use crate::Owned;
use crate::testing::{Trial, arena};

#[derive(Clone, Default, PartialEq)]
struct Model {
    elements: BTreeMap<u64, Vec<u8>>,
    cursor: u64,
}

impl Model {
    fn of(view: View<'_, Array>) -> Model {
        Model { elements: view.iter().map(|(index, value)| (index, value.to_vec())).collect(), cursor: view.cursor() }
    }

    fn extent(&self) -> u64 {
        self.elements.last_key_value().map_or(0, |(index, _)| index + 1)
    }

    fn ring(&mut self, size: u64, values: &[Vec<u8>]) {
        let extent = self.extent();
        if size < extent || size > extent && (1..extent).contains(&self.cursor) {
            let latest = self.cursor.checked_sub(1).map_or(extent - 1, |latest| latest % extent);
            let backwards = (0..=latest).rev().chain((latest + 1..extent).rev()).take(size as usize);
            let kept: Vec<_> = backwards.map_while(|index| self.elements.remove(&index)).collect();
            (self.cursor, self.elements) = (kept.len() as u64, (0..).zip(kept.into_iter().rev()).collect());
        }
        for value in values {
            self.elements.insert(self.cursor % size, value.clone());
            self.cursor = self.cursor % size + 1;
        }
    }
}

/// Numbers, what is nearly a number, and what looks like a stored one.
fn odd_value(random: &mut fastrand::Rng) -> Vec<u8> {
    let len = if random.u8(..20) == 0 { random.usize(252..257) } else { random.usize(..22) };
    let mut text = |alphabet: &[u8]| (0..len).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
    match len % 4 {
        0 => text(b"00019999-."),
        1 => text(b"\x80\xbf\xfe\xff\0"),
        _ if random.bool() => (0..len).map(|_| random.u8(0xfd..)).collect(),
        _ if random.bool() => word(random.i64(..) >> random.u8(..64)),
        _ => format!("{:.*}", random.usize(..19), (random.f64() - 0.5) * 10f64.powi(random.i32(-9..18))).into(),
    }
}

#[test]
fn every_value_is_read_as_it_was_written() {
    let (arena, mut random) = (arena(), fastrand::Rng::with_seed(1));
    let edges =
        ["-9223372036854775808", "9223372036854775807", "-0.00000", "999999999999999999.", "9.99999999999999999"];
    for value in (0..50_000).map(|_| odd_value(&mut random)).chain(edges.map(Vec::from)) {
        with_stored(value[..].into(), &arena, |stored| assert_eq!(*value_of(stored), value));
    }
}

fn check_reads(view: View<'_, Array>, model: &Model, indexes: Range<u64>) {
    assert_eq!((view.len(), view.extent(), view.cursor()), (model.elements.len(), model.extent(), model.cursor));
    assert_eq!(view.get(indexes.start).as_deref(), model.elements.get(&indexes.start).map(Vec::as_slice));
    let read = |from| view.items(view.ranks(indexes.clone()), from).map(|(index, value)| (index, value.to_vec()));
    let expected = model.elements.range(indexes.clone()).map(|(&index, value)| (index, value.clone()));
    assert!(read(End::Front).eq(expected.clone()) && read(End::Back).eq(expected.rev()));
}

#[test]
fn an_array_agrees_with_a_map() {
    Trial::run(Model::of, |draft, model: &mut Model, trial| {
        let (near, random) = (trial.number(), &mut trial.random);
        let index = match random.u8(..20) {
            0 => u64::MAX - 1 - near,
            1 => near << 40,
            _ => near * 3,
        };
        let indexes = index..index.saturating_add(random.u64(1..50));
        match random.u16(..1000) {
            0..300 => {
                let indexes = if random.u16(..300) == 0 { index..index.saturating_add(3000) } else { indexes.clone() };
                let indexes = if random.bool() { index..index + 1 } else { indexes };
                let removed = model.elements.extract_if(indexes.clone(), |_, _| true).count();
                assert_eq!(draft.remove(indexes), removed);
            }
            300..330 => {
                assert_eq!(draft.seek(index), !model.elements.is_empty());
                model.cursor = index;
            }
            330..430 if model.cursor < u64::MAX => {
                let value = trial.name();
                draft.append(&value);
                model.elements.insert(model.cursor, value);
                model.cursor += 1;
            }
            430..600 => {
                for index in indexes.clone() {
                    let value = word(random.u32(..) >> random.u8(..32));
                    assert_eq!(draft.set(index, &value), model.elements.insert(index, value).is_none());
                }
            }
            _ => {
                let value = if random.bool() { odd_value(random) } else { trial.name() };
                assert_eq!(draft.set(index, &value), model.elements.insert(index, value).is_none());
            }
        }
        // An array that is emptied is deleted, cursor and all.
        if model.elements.is_empty() {
            draft.set(0, b"");
            draft.seek(0);
            *model = Model { elements: [(0, Vec::new())].into(), cursor: 0 };
        }
        check_reads(draft.view(), model, index.saturating_sub(trial.random.u64(..20))..indexes.end);
    });
}

#[test]
fn a_ring_agrees_with_a_map() {
    Trial::run(Model::of, |draft, model: &mut Model, trial| {
        let (near, values) = (trial.number() / 8, [trial.name(), trial.name(), trial.name()]);
        match trial.random.u8(..50) {
            0 => model.cursor = if draft.seek(near) { near } else { 0 },
            1 if model.elements.len() > 1 => _ = (draft.remove(near..near + 1), model.elements.remove(&near)),
            choice => {
                let size = if choice == 2 { near + 1 } else { model.extent().max(near + 1) };
                let mut relay = Relay::plan(draft.view(), size).filter(|_| trial.random.bool());
                relay.iter_mut().for_each(|relay| while !relay.step(draft.view(), draft.arena, 500) {});
                model.ring(size, &values);
                assert_eq!(draft.ring(size, values.iter().map(Vec::as_slice), relay), model.cursor - 1);
            }
        }
        check_reads(draft.view(), model, near..near + 20);
    });
}

/// The bytes that each element takes.
fn cost(indexes: impl Iterator<Item = u64>, value: impl Fn(u64) -> String) -> f64 {
    let (arena, mut array) = (arena(), Owned::<Array>::default());
    indexes.for_each(|index| _ = array.draft(&arena).set(index, value(index).as_bytes()));
    array.memory() as f64 / array.view().len() as f64
}

#[test]
fn a_dense_run_costs_little_more_than_its_values() {
    let scattered = || (0..32_768).map(|step| step * 12_347 % 32_768);
    assert!(cost(0..32_768, |index| format!("v{index:06}")) < 7.6);
    assert!(cost(scattered(), |index| format!("v{index:06}")) < 8.0);
    assert!(cost((0..32_768).rev(), |index| (1_700_000_000_000 + index).to_string()) < 6.6);
    assert!(cost(0..32_768, |index| format!("{}.125", 1_000_000 + index)) < 6.6);
    assert!(cost(0..32_768, |index| (index % 30).to_string()) < 1.4);
}

#[test]
fn a_distant_index_costs_only_its_own_bytes() {
    assert!(cost((0..10_000).map(|step| step * 1_000_000_007), |_| "value".into()) < 12.0);
}

#[test]
fn compaction_moves_blocks_and_loose_elements() {
    let (arena, mut owned) = (arena(), Owned::<Array>::default());
    let indexes = (0..200_000).chain((0..100_000).map(|step| 200_000 + 2 * step));
    indexes.for_each(|index| _ = owned.draft(&arena).set(index, format!("value-{index:08}").as_bytes()));
    (0..100).for_each(|part| _ = owned.draft(&arena).remove(part * 4000 + 400..(part + 1) * 4000));
    let (model, pool) = (Model::of(owned.view()), arena.pool());
    let Owned::Paged(array) = &mut owned else { panic!("it is large") };
    while pool.collect() || pool.purge() {}
    let before = pool.resident();
    while pool.purge() || pool.compact_pages(pool.compaction_pass(), 32) {
        std::iter::successors(Some(0), |&position| array.relocate(&arena, position)).for_each(drop);
    }
    assert!(pool.resident() < before * 2 / 3, "{} of {before}", pool.resident());
    assert!(Model::of(owned.view()) == model);
}
