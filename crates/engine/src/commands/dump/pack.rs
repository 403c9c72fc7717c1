//! `DUMP`. A reply begins with its length, so a long payload is made twice from a frozen version: a job measures it,
//! and then it is written as the connection drains.

use collections::{Array, Contents, End, Hash, List, Owned, Set, Sorted, Type, View};
use pages::Text;
use rdb::{Encoder, Item, Shape};
use resp::{Args, Later, PART, Reply};

use crate::commands::derived::Source;
use crate::commands::strings::frozen::Frozen;
use crate::context::{Context, Job, Step};
use crate::error::Outcome;

/// About how many bytes of a value are packed while its key is held.
const AT_ONCE: usize = 2 * PART;
/// What an item counts for beyond its bytes.
const ITEM_COST: usize = 64;

/// Where the items of a value go.
pub(crate) trait Sink {
    /// `None` ends the step. The next must begin with the same item.
    fn push(&mut self, item: Item<&[u8]>) -> Option<()>;
}

/// Takes items until a step's worth of work is done.
struct Payload {
    encoder: Encoder,
    out: Vec<u8>,
    fuel: usize,
}

impl Payload {
    fn new(shape: Shape, fuel: usize) -> Payload {
        let mut out = Vec::new();
        Payload { encoder: Encoder::new(shape, &mut out), out, fuel }
    }

    fn finish(&mut self) {
        self.encoder.finish(&mut self.out);
    }
}

impl Sink for Payload {
    fn push(&mut self, item: Item<&[u8]>) -> Option<()> {
        while self.fuel > 0 {
            if self.encoder.push(item, &mut self.out) {
                self.fuel = self.fuel.saturating_sub(item.size() + ITEM_COST);
                return Some(());
            }
            self.fuel = self.fuel.saturating_sub(PART);
        }
        None
    }
}

/// A type of collection, as the items of a payload or a file.
pub(crate) trait Pack: Type {
    /// How far packing has got.
    type Place: Default + Send;

    fn shape(view: View<'_, Self>) -> Shape;

    /// Goes on from `place`. `None` means that there is more.
    fn pack(view: View<'_, Self>, place: &mut Self::Place, sink: &mut impl Sink) -> Option<()>;
}

fn pack_each<'a, T: Type>(
    view: View<'a, T>,
    rank: &mut usize,
    mut push: impl FnMut(T::Item<'a>) -> Option<()>,
) -> Option<()> {
    view.items(*rank..view.len(), End::Front).try_for_each(|item| push(item).map(|()| *rank += 1))
}

impl Pack for Hash {
    type Place = usize;

    fn shape(view: View<'_, Hash>) -> Shape {
        Shape::Hash { len: view.len() as u64, deadlines: view.soonest().is_some() }
    }

    fn pack(view: View<'_, Hash>, rank: &mut usize, sink: &mut impl Sink) -> Option<()> {
        let has_deadlines = view.soonest().is_some();
        pack_each(view, rank, |[name, value]| {
            let deadline = has_deadlines.then(|| view.deadline(&name)).flatten().map(i64::cast_unsigned);
            sink.push(Item::Field { name: &name, value: &value, deadline })
        })
    }
}

impl Pack for Set {
    type Place = usize;

    fn shape(view: View<'_, Set>) -> Shape {
        Shape::Set { len: view.len() as u64 }
    }

    fn pack(view: View<'_, Set>, rank: &mut usize, sink: &mut impl Sink) -> Option<()> {
        pack_each(view, rank, |member| sink.push(Item::Element(&member)))
    }
}

impl Pack for Sorted {
    type Place = usize;

    fn shape(view: View<'_, Sorted>) -> Shape {
        Shape::SortedSet { len: view.len() as u64 }
    }

    fn pack(view: View<'_, Sorted>, rank: &mut usize, sink: &mut impl Sink) -> Option<()> {
        pack_each(view, rank, |(member, score)| sink.push(Item::Scored { member: &member, score }))
    }
}

impl Pack for List {
    type Place = usize;

    fn shape(view: View<'_, List>) -> Shape {
        Shape::List { len: view.len() as u64 }
    }

    fn pack(view: View<'_, List>, rank: &mut usize, sink: &mut impl Sink) -> Option<()> {
        pack_each(view, rank, |element| sink.push(Item::Element(&element)))
    }
}

impl Pack for Array {
    type Place = usize;

    fn shape(view: View<'_, Array>) -> Shape {
        Shape::Array { len: view.len() as u64, cursor: view.cursor() }
    }

    fn pack(view: View<'_, Array>, rank: &mut usize, sink: &mut impl Sink) -> Option<()> {
        pack_each(view, rank, |(index, value)| sink.push(Item::Indexed { index, value: &value }))
    }
}

/// A value as it was when the command ran.
trait Version: Send + 'static {
    type Place: Default + Send;

    fn pack(&self, place: &mut Self::Place, sink: &mut impl Sink) -> Option<()>;
    fn kept(&self) -> usize;
}

impl<T: Pack> Version for Owned<T> {
    type Place = T::Place;

    fn pack(&self, place: &mut T::Place, sink: &mut impl Sink) -> Option<()> {
        T::pack(self.view(), place, sink)
    }

    fn kept(&self) -> usize {
        Owned::kept(self)
    }
}

impl Version for Frozen {
    type Place = ();

    fn pack(&self, _: &mut (), sink: &mut impl Sink) -> Option<()> {
        sink.push(Item::Piece { bytes: self.bytes(), total: self.bytes().len() })
    }

    fn kept(&self) -> usize {
        Frozen::kept(self)
    }
}

/// One pass over a version.
struct Pass<V: Version> {
    version: V,
    place: V::Place,
    sink: Payload,
}

impl<V: Version> Pass<V> {
    /// Leaves some more of the payload in the sink. Returns whether that is the last.
    fn step(&mut self) -> bool {
        self.sink.fuel = PART / 2;
        self.version.pack(&mut self.place, &mut self.sink).map(|()| self.sink.finish()).is_some()
    }
}

impl<V: Version> Later for Pass<V> {
    fn write(&mut self, reply: &mut Reply) -> bool {
        let mut is_last = self.step();
        // A stream's entries come out a node at a time.
        while !is_last && self.sink.out.is_empty() {
            is_last = self.step();
        }
        reply.bulk_part(&self.sink.out, is_last);
        self.sink.out.clear();
        !is_last
    }

    fn kept(&self) -> usize {
        self.version.kept() + self.sink.encoder.memory()
    }
}

struct Measuring<V: Version> {
    pass: Option<Pass<V>>,
    shape: Shape,
    len: usize,
}

impl<V: Version> Job for Measuring<V> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let Some(pass) = &mut self.pass else { return Step::Done };
        let is_last = pass.step();
        self.len += pass.sink.out.drain(..).len();
        let Some(Pass { version, .. }) = self.pass.take_if(|_| is_last) else { return Step::More };
        cx.reply.begin_bulk(self.len);
        cx.reply.later(Pass { version, place: Default::default(), sink: Payload::new(self.shape, 0) });
        Step::Done
    }

    fn memory(&self) -> usize {
        self.pass.as_ref().map_or(0, |pass| pass.sink.out.capacity() + pass.sink.encoder.memory())
    }

    fn kept(&self) -> usize {
        self.pass.as_ref().map_or(0, |pass| pass.version.kept())
    }
}

fn dump_collection<T: Pack>(cx: &mut Context<'_>, key: &[u8]) -> Outcome {
    let view = cx.keys.view::<T>(key)?;
    // All its fields were dead.
    if view.is_empty() {
        cx.reply.null();
        return Ok(());
    }
    let shape = T::shape(view);
    let (mut place, mut sink) = (T::Place::default(), Payload::new(shape, AT_ONCE));
    if T::pack(view, &mut place, &mut sink).is_some() {
        sink.finish();
        cx.reply.bulk(&sink.out);
    } else {
        let pass = Some(Pass { version: view.freeze(), place, sink });
        cx.defer(Measuring { pass, shape, len: 0 });
    }
    Ok(())
}

fn dump_string(cx: &mut Context<'_>, key: &[u8]) -> Outcome {
    match cx.keys.read_string(key)? {
        None => cx.reply.null(),
        Some(Text::Bytes(bytes)) => cx.reply.bulk(&rdb::dump_string(bytes)),
        text => {
            let pass = Some(Pass { version: Frozen::of(text), place: (), sink: Payload::new(Shape::String, 0) });
            cx.defer(Measuring { pass, shape: Shape::String, len: 0 });
        }
    }
    Ok(())
}

/// Calls a function that is generic over [`Pack`], for the type of a kind of collection.
macro_rules! for_kind {
    ($kind:expr, $function:ident $(::<$more:ty>)? ($($argument:expr),*)) => {
        match $kind {
            collections::Kind::Hash => $function::<collections::Hash $(, $more)?>($($argument),*),
            collections::Kind::Set => $function::<collections::Set $(, $more)?>($($argument),*),
            collections::Kind::Sorted => $function::<collections::Sorted $(, $more)?>($($argument),*),
            collections::Kind::List => $function::<collections::List $(, $more)?>($($argument),*),
            collections::Kind::Stream => $function::<collections::Stream $(, $more)?>($($argument),*),
            collections::Kind::Array => $function::<collections::Array $(, $more)?>($($argument),*),
        }
    };
}
pub(crate) use for_kind;

pub(super) fn dump(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let key = &args[1];
    match cx.keys.find(key).and_then(|entry| entry.kind()) {
        None => dump_string(cx, key),
        Some(kind) => for_kind!(kind, dump_collection(cx, key)),
    }
}

/// Packs a collection at once.
pub(crate) fn payload_of(contents: Contents<'_>) -> Vec<u8> {
    let mut sink = Source::Collection(contents).pack(|shape| Payload::new(shape, usize::MAX)).expect("it is a value");
    sink.finish();
    sink.out
}

/// The oldest version of the file format that holds a collection.
pub(crate) fn file_version_of(contents: Contents<'_>) -> u16 {
    fn version<T: Pack>(contents: Contents<'_>) -> u16 {
        T::shape(contents.view().expect("it is of that kind")).version()
    }
    for_kind!(contents.kind(), version(contents))
}
