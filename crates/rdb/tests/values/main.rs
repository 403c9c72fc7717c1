//! Whole values, through the public interface.

mod corruption;
mod fixtures;
mod round_trips;

use plimsoll_rdb::{Decoder, Encoder, Item, Kind, PayloadError, Shape, StreamId, Verifier};
use proptest::test_runner::{Config, RngSeed};

type Owned = Item<Vec<u8>>;

/// No call may yield or write much more than this.
const STEP_BYTES: usize = 34 * 1024;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn id(millis: u64, sequence: u64) -> StreamId {
    StreamId { millis, sequence }
}

fn hex(text: &str) -> Vec<u8> {
    let text = text.replace(' ', "");
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// A payload with no checksum.
fn unsummed(contents: &[u8]) -> Vec<u8> {
    [contents, &[12, 0], &[0; 8]].concat()
}

fn decode_with_pauses(payload: &[u8]) -> Result<(Kind, Vec<Owned>), PayloadError> {
    let mut verifier = Verifier::default();
    while !verifier.step(payload)? {}
    let (mut decoder, mut items) = (Decoder::new(payload, usize::MAX)?, Vec::new());
    while let Some(item) = decoder.next(payload)? {
        items.push(item.map(<[u8]>::to_vec));
        assert!(items.len() < 100 * payload.len(), "the decoder makes no progress");
    }
    Ok((decoder.kind(), items))
}

fn decode(payload: &[u8]) -> Result<(Kind, Vec<Owned>), PayloadError> {
    let (kind, items) = decode_with_pauses(payload)?;
    Ok((kind, items.into_iter().filter(|item| *item != Item::Pause).collect()))
}

/// Drains the buffer after every call.
fn encode(shape: Shape, items: &[Owned]) -> Vec<u8> {
    let (mut payload, mut out) = (Vec::new(), Vec::new());
    let mut encoder = Encoder::new(shape, &mut out);
    for item in items {
        let mut strings = Vec::new();
        let places = item.clone().map(|bytes| (strings.len(), strings.push(bytes)).0);
        let mut done = false;
        while !done {
            done = encoder.push(places.map(|place| &strings[place][..]), &mut out);
            assert!(out.len() <= STEP_BYTES);
            payload.append(&mut out);
        }
    }
    encoder.finish(&mut payload);
    payload
}
