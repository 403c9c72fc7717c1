//! A whole value of any type as the items of a payload, for work that need not stop between them.

use collections::Contents;
use pages::Text;
use rdb::{Item, Shape};
use store::Inflater;

use super::Source;
use crate::commands::dump::{Pack, Sink, for_kind};

impl Source<'_> {
    /// Gives all items to the sink that `begin` makes, unless that refuses one. A missing key has no shape.
    pub fn pack<S: Sink>(self, begin: impl FnOnce(Shape) -> S) -> Option<S> {
        Some(match self {
            Source::Missing => return None,
            Source::String(text) => {
                let mut sink = begin(Shape::String);
                sink.push(Item::Piece { bytes: text.bytes(), total: text.len() });
                sink
            }
            Source::Compressed(compressed) => {
                return Source::String(Text::Bytes(Inflater::default().inflate(compressed))).pack(begin);
            }
            Source::Collection(contents) => for_kind!(contents.kind(), pack_as::<S>(contents, begin)),
        })
    }
}

fn pack_as<T: Pack, S: Sink>(contents: Contents<'_>, begin: impl FnOnce(Shape) -> S) -> S {
    let view = contents.view::<T>().expect("it is of that kind");
    let mut sink = begin(T::shape(view));
    T::pack(view, &mut T::Place::default(), &mut sink);
    sink
}
