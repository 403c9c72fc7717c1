//! The collections that measures of every kind run on.

use anyhow::{Result, ensure};

use super::Trial;
use crate::load::send_all;
use crate::server::{Server, Settings};
use crate::template::{Sizes, Template};

/// The numbers of elements in a collection.
pub const SIZES: [u64; 3] = [10, 1000, ELEMENTS];

/// How many elements a dataset has, in as many keys as that takes.
pub const ELEMENTS: u64 = 1_000_000;

const VALUES: Sizes = Sizes::Fixed(16);

pub const HASH: Dataset = dataset("hash", "HSET key:{owner} f:{place} {value}", 26);
pub const HASH_TTL: Dataset =
    dataset("hash-ttl", "HSET key:{owner} f:{place} {value}; HEXPIRE key:{same} 3{small} FIELDS 1 f:{place}", 26);
pub const SET: Dataset = dataset("set", "SADD key:{owner} m:{place}", 10);
pub const INTEGER_SET: Dataset = dataset("integer-set", "SADD key:{owner} 1{place}", 0);
pub const LIST: Dataset = dataset("list", "RPUSH key:{owner} {value}", 16);
pub const SORTED_SET: Dataset = dataset("sorted-set", "ZADD key:{owner} {item} m:{place}", 10);
pub const STREAM: Dataset = dataset("stream", "XADD key:{owner} 1{place}-0 field {value}", 16);
pub const GEO: Dataset = dataset("geo", "GEOADD key:{owner} 13.{small}{small} 52.{small}{small} m:{place}", 10);
pub const HYPERLOGLOG: Dataset = dataset("hyperloglog", "PFADD key:{owner} m:{place}", 0);

/// Only Redis has arrays among the peers.
pub const ARRAY: Dataset = dataset("array", "ARSET key:{owner} {place} {value}", 16);

/// Lists of numbers in no order.
pub const NUMBERS: Dataset = dataset("sort", "RPUSH key:{owner} 1{item}", 0);

/// Beside each collection is another that has about two thirds of its members.
pub const SET_PAIRS: Dataset = dataset("sets", "SADD key:{owner} m:{place}; SADD other:{same} m:{item}", 10);
pub const INTEGER_SET_PAIRS: Dataset =
    dataset("integer-sets", "SADD key:{owner} 1{place}; SADD other:{same} 1{item}", 0);
pub const SORTED_SET_PAIRS: Dataset =
    dataset("sorted-sets", "ZADD key:{owner} {item} m:{place}; ZADD other:{same} {small} m:{item}", 10);

#[derive(Clone, Copy)]
pub struct Dataset {
    pub name: &'static str,
    /// A request that adds one element.
    pub request: &'static str,
    /// The length of an element's strings. Numbers, scores and ids count for nothing.
    pub user_bytes: u64,
}

const fn dataset(name: &'static str, request: &'static str, user_bytes: u64) -> Dataset {
    Dataset { name, request, user_bytes }
}

/// How a dataset's elements are spread over keys.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub keys: u64,
    pub items: u64,
}

impl Shape {
    pub fn new(trial: &Trial, size: u64) -> Shape {
        let elements = trial.count(ELEMENTS);
        Shape { keys: elements.div_ceil(size), items: size.min(elements) }
    }

    /// In `text`, `{size}` and `{half}` stand for the number of elements in a collection, and half of that.
    pub fn template(self, text: &str) -> Result<Template> {
        let text = text.replace("{size}", &self.items.to_string()).replace("{half}", &(self.items / 2).to_string());
        Ok(Template::new(&text, self.keys, VALUES)?.with_items(self.items))
    }
}

impl Dataset {
    /// Adds the next `elements` elements of `template`, which is this dataset's.
    pub fn add(self, server: &Server, template: &mut Template, elements: u64) -> Result<()> {
        send_all(&server.tcp(), template, elements * self.request.split(';').count() as u64)
    }

    pub fn fill(self, server: &Server, shape: Shape) -> Result<()> {
        self.add(server, &mut shape.template(self.request)?, shape.keys * shape.items)?;
        let held = server.client()?.key_count()?;
        ensure!(held >= shape.keys, "the server holds {held} keys of the {} written", shape.keys);
        Ok(())
    }

    /// A new server that holds the dataset.
    pub fn serve(self, trial: &Trial, shape: Shape) -> Result<Server> {
        let server = trial.start(&Settings::default())?;
        self.fill(&server, shape)?;
        Ok(server)
    }
}
