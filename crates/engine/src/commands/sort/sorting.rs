//! A sort in steps: elements are weighed into a sorter, and those that are wanted are then taken from it.

use std::mem;
use std::ops::Range;

use collections::{End, Kind, List, Owned, Set, Sorted, Type, View, key_of_score};
use pages::{Arena, Text};
use resp::{Reply, parse_f64};

use super::options::{Options, Pattern};
use crate::commands::derived::{self, Answer, Derivation, Effort, Product, Source, Sources};
use crate::commands::sorter::Sorter;
use crate::commands::strings::reply_text;
use crate::context::Step;
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::keyspace::Keyspace;

/// The work of one step, in bytes handled. An element counts for more than its bytes, and a key for more again.
const STEP_WORK: usize = 16 * 1024;
const ELEMENT_WORK: usize = 32;
const KEY_WORK: usize = 128;

const EMPTY: Text<'static> = Text::Bytes(&[]);
/// The load of a record that stands for no value.
const ABSENT: Text<'static> = Text::Bytes(&[0]);

/// The way to the keys that patterns name.
#[derive(Default)]
pub(super) struct Lookup<'a> {
    keys: Option<&'a mut Keyspace>,
    holds_all: bool,
    name: Vec<u8>,
    /// The work that this step has done.
    work: usize,
    is_blocked: bool,
}

impl<'a> Lookup<'a> {
    pub fn among(keys: &'a mut Keyspace, holds_all: bool) -> Lookup<'a> {
        Lookup { keys: Some(keys), holds_all, ..Lookup::default() }
    }

    /// Shows what a pattern makes of an element. `None` means that the step is over, and nothing was shown.
    #[inline]
    fn show<T>(
        &mut self,
        pattern: &Pattern,
        element: Text<'_>,
        visit: impl FnOnce(Option<Text<'_>>) -> T,
    ) -> Option<T> {
        if self.work >= STEP_WORK {
            return None;
        }
        self.work += ELEMENT_WORK + element.bytes().len();
        let Pattern::Key(template) = pattern else {
            return Some(visit(matches!(pattern, Pattern::Itself).then_some(element)));
        };
        template.fill(element.bytes(), &mut self.name);
        let keys = self.keys.as_deref_mut().expect("a sort that names keys is given them");
        let read = |keys: &mut Keyspace| {
            let value = template.read(keys, &self.name);
            self.work += KEY_WORK + self.name.len() + value.map_or(0, |value| value.bytes().len());
            visit(value)
        };
        let shown = if self.holds_all { Some(read(keys)) } else { keys.with_keys([&self.name[..]], read) };
        self.is_blocked = shown.is_none();
        shown
    }
}

fn number(text: &[u8]) -> Outcome<f64> {
    parse_f64(text).ok_or(Error::Said("ERR One or more scores can't be converted into double"))
}

/// A key that has the order of a text's first bytes. No text comes before all.
#[inline]
fn key_of_text(text: Option<Text<'_>>) -> u64 {
    let Some(bytes) = text.map(Text::bytes) else { return 0 };
    let (mut first, len) = ([0; 8], bytes.len().min(8));
    first[..len].copy_from_slice(&bytes[..len]);
    u64::from_be_bytes(first).max(1)
}

pub(super) struct Sorting {
    options: Options,
    stores: bool,
    /// A set is put in order even when no sorting is asked for, as Redis does for `STORE` and in scripts.
    pub orders_sets: bool,
    /// Patterns can make a reply of any size from a small source, so it has a bound.
    most_memory: usize,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    /// The ranks of the source that are still to be weighed, and whether from the back.
    unweighed: Range<usize>,
    backwards: bool,
    /// A set that is stored unsorted is put in the order of its bytes, so that the result does not depend on chance.
    by_bytes: bool,
    /// The element is a record's name, unless it is sorted by another text. Then it is the load.
    sorter: Sorter,
    /// How many records are still to be passed over, and then to be taken.
    skipped: usize,
    wanted: usize,
    /// Which pattern is next for the first record.
    column: usize,
    values: Sorter,
    list: Owned<List>,
}

impl Sorting {
    pub fn new(options: Options, stores: bool, most_memory: usize) -> Sorting {
        Sorting { options, stores, orders_sets: stores, most_memory, progress: Progress::default() }
    }

    pub fn start(&mut self, source: Source<'_>) -> Outcome<Effort> {
        fn measure<T: Type>(view: View<'_, T>) -> (Kind, usize, usize) {
            (T::KIND, view.len(), view.size())
        }
        let (kind, len, size) = (source.view::<List>().map(measure))
            .or_else(|_| source.view::<Set>().map(measure))
            .or_else(|_| source.view::<Sorted>().map(measure))?;
        let (Options { by, gets, descending, .. }, window) = (&self.options, self.options.window(len));
        let by_bytes = matches!(by, Pattern::Nothing) && kind == Kind::Set && self.orders_sets;
        let mut progress = Progress { by_bytes, wanted: window.len(), ..Progress::default() };
        if matches!(by, Pattern::Nothing) && !by_bytes {
            progress.backwards = *descending && kind != Kind::Set;
            progress.unweighed = if progress.backwards { len - window.end..len - window.start } else { window };
        } else {
            (progress.unweighed, progress.skipped, progress.sorter) = (0..len, window.start, Sorter::new(*descending));
        }
        let elements = progress.unweighed.len().max(progress.wanted.saturating_mul(gets.len()));
        progress.sorter.expect(progress.unweighed.len());
        self.progress = progress;
        let work = elements.saturating_mul(ELEMENT_WORK + size / len.max(1));
        Ok(if work <= STEP_WORK { Effort::Brief } else { Effort::Long })
    }

    fn is_by_other_text(&self) -> bool {
        self.options.alpha && matches!(self.options.by, Pattern::Key(_))
    }

    /// Whether the records themselves are the reply.
    fn replies_as_sorted(&self) -> bool {
        !self.stores && self.options.gets.is_empty()
    }

    pub fn advance(&mut self, source: Source<'_>, arena: &Arena, lookup: &mut Lookup<'_>) -> Outcome<Step> {
        let (ranks, from) =
            (self.progress.unweighed.clone(), if self.progress.backwards { End::Back } else { End::Front });
        if ranks.is_empty() {
        } else if let Ok(list) = source.view::<List>() {
            self.weigh(list.items(ranks, from), |element| element.text(), lookup)?;
        } else if let Ok(set) = source.view::<Set>() {
            self.weigh(set.items(ranks, from), |member| member.text(), lookup)?;
        } else {
            self.weigh(source.view::<Sorted>()?.items(ranks, from), |(member, _)| member.text(), lookup)?;
        }
        if self.progress.unweighed.is_empty() && self.take(arena, lookup) {
            return Ok(Step::Done);
        }
        if self.memory() > self.most_memory {
            return Err(Error::Said("ERR Insufficient memory, failed allocating transient memory for SORT"));
        }
        Ok(if lookup.is_blocked { Step::Blocked } else { Step::More })
    }

    fn weigh<I>(
        &mut self,
        items: impl Iterator<Item = I>,
        text: impl Fn(&I) -> Text<'_>,
        lookup: &mut Lookup<'_>,
    ) -> Outcome {
        let (Options { by, alpha, .. }, Progress { unweighed, backwards, by_bytes, sorter, .. }) =
            (&self.options, &mut self.progress);
        for item in items {
            let element = text(&item);
            let weighed = lookup.show(by, element, |weight| {
                match by {
                    Pattern::Nothing if !*by_bytes => sorter.append(element, EMPTY),
                    Pattern::Key(_) if *alpha => sorter.push(key_of_text(weight), weight.unwrap_or(EMPTY), element),
                    _ if *alpha || *by_bytes => sorter.push(key_of_text(Some(element)), element, EMPTY),
                    _ => sorter.push(key_of_score(weight.map_or(Ok(0.0), |it| number(it.bytes()))?), element, EMPTY),
                }
                Ok(())
            });
            let Some(outcome) = weighed else { break };
            outcome?;
            if *backwards { unweighed.end -= 1 } else { unweighed.start += 1 }
        }
        Ok(())
    }

    /// Takes records until the step is over. True means that the result is complete.
    fn take(&mut self, arena: &Arena, lookup: &mut Lookup<'_>) -> bool {
        let (is_by_other_text, replies_as_sorted) = (self.is_by_other_text(), self.replies_as_sorted());
        let Progress { sorter, skipped, wanted, column, values, list, .. } = &mut self.progress;
        while *skipped > 0 && *wanted > 0 {
            if !sorter.take_if(|_, _| lookup.show(&Pattern::Nothing, EMPTY, |_| ()).is_some()) {
                return false;
            }
            *skipped -= 1;
        }
        let gets = if self.options.gets.is_empty() { &[Pattern::Itself] } else { &self.options.gets[..] };
        let mut keep = |value: Option<Text<'_>>| match value {
            _ if self.stores => list.draft(arena).push(End::Back, value.unwrap_or(EMPTY).bytes().into()),
            Some(value) => values.append(value, EMPTY),
            None => values.append(EMPTY, ABSENT),
        };
        while *wanted > 0 && !replies_as_sorted {
            let is_taken = sorter.take_if(|name, load| {
                let element = if is_by_other_text { load } else { name };
                *column += gets[*column..].iter().map_while(|get| lookup.show(get, element, &mut keep)).count();
                *column == gets.len()
            });
            if !is_taken {
                return false;
            }
            (*wanted, *column) = (*wanted - 1, 0);
        }
        true
    }

    /// See [`Sorter::kept`].
    pub fn shared(&self) -> usize {
        self.progress.sorter.kept() + self.progress.values.kept()
    }

    pub fn send(&mut self, reply: &mut Reply) {
        let (is_by_other_text, Progress { sorter, wanted, values, .. }) =
            (self.is_by_other_text(), mem::take(&mut self.progress));
        if self.replies_as_sorted() {
            reply.array(wanted);
            sorter.reply(reply, wanted, move |reply, name, load| {
                reply_text(reply, Some(if is_by_other_text { load } else { name }));
            });
        } else {
            let count = values.len();
            reply.array(count);
            values
                .reply(reply, count, |reply, value, load| reply_text(reply, load.bytes().is_empty().then_some(value)));
        }
    }
}

impl Derivation for Sorting {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        self.start(sources.get(0))
    }

    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step> {
        self.advance(sources.get(0), arena, &mut Lookup::default())
    }

    fn memory(&self) -> usize {
        self.progress.sorter.memory() + self.progress.values.memory()
    }
}

impl Answer for Sorting {
    fn reply(&mut self, _: Sources<'_>, reply: &mut Reply) {
        self.send(reply);
    }
}

impl Product for Sorting {
    fn least_size(&self) -> usize {
        self.progress.list.view().size()
    }

    fn store(&mut self, keys: &mut Keyspace, destination: &[u8], reply: &mut Reply) -> Outcome {
        derived::store_collection(keys, Event::Sortstore, destination, mem::take(&mut self.progress.list), reply)
    }
}
