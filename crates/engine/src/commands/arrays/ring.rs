//! `ARRING`. A large ring that changes its size is laid out anew by a job, and replaces the old one at the end.

use collections::{Array, Relay};
use pages::Arena;
use resp::{Args, Reply, parse_i64};

use super::reply_index;
use crate::commands::derived::{self, Derivation, Effort, Product, Sources};
use crate::commands::strings::frozen::Frozen;
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::keyspace::Keyspace;

/// The most elements that are moved while the key is held.
const MAX_MOVED_AT_ONCE: usize = 64;
const STEP_FUEL: usize = 16 * 1024;

pub(super) fn arring(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, values) = (&args[1], args.skip(3));
    let size = match parse_i64(&args[2]).ok_or(Error::Said("ERR invalid size"))? {
        ..=0 => return Err(Error::Said("ERR size must be positive")),
        size => size as u64,
    };
    let last = cx.keys.change_as::<Array, _>(Event::Arring, key, |ring| {
        let relay = Relay::plan(ring.view(), size);
        let is_brief = relay.as_ref().is_none_or(|relay| relay.left() <= MAX_MOVED_AT_ONCE);
        Ok(is_brief.then(|| ring.ring(size, values.iter(), relay)))
    })?;
    let Some(last) = last else {
        let values: Vec<_> = values.iter().map(|value| Frozen::of_argument(cx, value)).collect();
        let sum = |measure: fn(&Frozen) -> usize| values.iter().map(measure).sum();
        let (bytes, kept) = (sum(|value| value.bytes().len()), sum(Frozen::kept));
        let memory = sum(|value| size_of::<Frozen>() + value.memory() - value.kept());
        return derived::store(cx, key, [key].into_iter(), Resize { size, relay: None, values, bytes, memory, kept });
    };
    reply_index(cx.reply, last);
    Ok(())
}

struct Resize {
    size: u64,
    relay: Option<Relay>,
    /// What is to be written afterwards, its length, and what it takes of the heap and of the pool.
    values: Vec<Frozen>,
    bytes: usize,
    memory: usize,
    kept: usize,
}

impl Derivation for Resize {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        self.relay = Relay::plan(sources.get(0).view()?, self.size);
        let is_brief = self.relay.as_ref().is_none_or(|relay| relay.left() <= MAX_MOVED_AT_ONCE);
        Ok(if is_brief { Effort::Brief } else { Effort::Long })
    }

    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step> {
        let ring = sources.get(0).view()?;
        Ok(if self.relay.as_mut().is_none_or(|relay| relay.step(ring, arena, STEP_FUEL)) {
            Step::Done
        } else {
            Step::More
        })
    }

    fn memory(&self) -> usize {
        self.memory
    }

    fn kept(&self) -> usize {
        self.kept
    }
}

impl Product for Resize {
    fn least_size(&self) -> usize {
        self.relay.as_ref().map_or(0, Relay::copied)
    }

    fn store(&mut self, keys: &mut Keyspace, key: &[u8], reply: &mut Reply) -> Outcome {
        keys.reserve_arguments(self.bytes)?;
        let values = self.values.iter().map(Frozen::bytes);
        reply_index(
            reply,
            keys.change_as::<Array, _>(Event::Arring, key, |ring| Ok(ring.ring(self.size, values, self.relay.take())))?,
        );
        Ok(())
    }
}
