//! The speed of the commands of each type of collection, at each size. Every workload keeps the size steady.

use anyhow::Result;

use super::datasets::*;
use super::speed::{CONNECTIONS, DEPTH, MOST_COMMANDS, time};
use super::{Measure, Trial};
use crate::load::{Load, send_all};
use crate::report::Reading;

const TABLE: &[(Dataset, &[Workload])] = &[
    (
        HASH,
        &[
            each("hget", "HGET key:{key} f:{item}"),
            each("hmget-5", "HMGET key:{key} 5x f:{item}"),
            each("hexists-missing", "HEXISTS key:{key} x:{item}"),
            each("hset", "HSET key:{key} f:{item} {value}"),
            each("hset+hdel", "HSET key:{key} x:{item} {value}; HDEL key:{same} x:{again}"),
            each("hincrby", "HINCRBY key:{key} count 1"),
            each("hrandfield", "HRANDFIELD key:{key}"),
            each("hscan", "HSCAN key:{key} 0 COUNT 10"),
            each("hgetall", "HGETALL key:{key}").whole(),
        ],
    ),
    (
        HASH_TTL,
        &[
            each("hget", "HGET key:{key} f:{item}"),
            each("httl", "HTTL key:{key} FIELDS 1 f:{item}"),
            each("hexpire", "HEXPIRE key:{key} 3{small} FIELDS 1 f:{item}"),
        ],
    ),
    (
        SET,
        &[
            each("sismember", "SISMEMBER key:{key} m:{item}"),
            each("sadd-present", "SADD key:{key} m:{item}"),
            each("sadd+srem", "SADD key:{key} x:{item}; SREM key:{same} x:{again}"),
            each("srandmember", "SRANDMEMBER key:{key}"),
            each("sscan", "SSCAN key:{key} 0 COUNT 10"),
            each("smembers", "SMEMBERS key:{key}").whole(),
            each("sadd+spop", "SADD key:{key} x:{serial}; SPOP key:{same}").replacing(),
        ],
    ),
    (
        INTEGER_SET,
        &[
            each("sismember", "SISMEMBER key:{key} 1{item}"),
            each("srem+sadd", "SREM key:{key} 1{item}; SADD key:{same} 1{again}"),
            each("srandmember", "SRANDMEMBER key:{key}"),
            each("sscan", "SSCAN key:{key} 0 COUNT 10"),
            each("smembers", "SMEMBERS key:{key}").whole(),
            each("sadd+spop", "SADD key:{key} 2{serial}; SPOP key:{same}").replacing(),
        ],
    ),
    (
        LIST,
        &[
            each("lindex-middle", "LINDEX key:{key} {half}"),
            each("lset-middle", "LSET key:{key} {half} {value}"),
            each("lrange-first-10", "LRANGE key:{key} 0 9"),
            each("rpush+lpop", "RPUSH key:{key} {value}; LPOP key:{same}"),
            each("lpush+lpop", "LPUSH key:{key} {value}; LPOP key:{same}"),
            each("lpush+brpop", "LPUSH key:{key} {value}; BRPOP key:{same} 1"),
            each("lpush+ltrim", "LPUSH key:{key} {value}; LTRIM key:{same} 0 -2"),
            each("lmove", "LMOVE key:{key} key:{same} LEFT RIGHT"),
            each("lrange-all", "LRANGE key:{key} 0 -1").whole(),
            each("lpos-missing", "LPOS key:{key} absent").whole(),
        ],
    ),
    (
        SORTED_SET,
        &[
            each("zscore", "ZSCORE key:{key} m:{item}"),
            each("zrank", "ZRANK key:{key} m:{item}"),
            each("zcount", "ZCOUNT key:{key} {item} +inf"),
            each("zrange-top-10", "ZRANGE key:{key} 0 9 REV WITHSCORES"),
            each("zrange-by-score-10", "ZRANGE key:{key} {item} +inf BYSCORE LIMIT 0 10"),
            each("zrandmember", "ZRANDMEMBER key:{key}"),
            each("zscan", "ZSCAN key:{key} 0 COUNT 10"),
            each("zrange-all", "ZRANGE key:{key} 0 -1 WITHSCORES").whole(),
            each("zadd", "ZADD key:{key} {item} m:{item}"),
            each("zadd+zrem", "ZADD key:{key} {item} x:{item}; ZREM key:{same} x:{again}"),
            each("zincrby", "ZINCRBY key:{key} 1 m:{item} | ZINCRBY key:{key} -1 m:{item}"),
            each("zadd+zpopmin", "ZADD key:{key} 1{serial} x:{again}; ZPOPMIN key:{same}").replacing(),
        ],
    ),
    (
        STREAM,
        &[
            each("xrange-10", "XRANGE key:{key} 1{item} + COUNT 10"),
            each("xrevrange-last", "XREVRANGE key:{key} + - COUNT 1"),
            each("xread-10", "XREAD COUNT 10 STREAMS key:{key} 1{item}"),
            each("xadd-maxlen", "XADD key:{key} MAXLEN {size} * field {value}").replacing(),
            each("xadd-rough-maxlen", "XADD key:{key} MAXLEN ~ {size} * field {value}").replacing(),
            each(
                "xadd+xreadgroup+xack",
                "XADD key:{key} MAXLEN {size} 2{serial}-0 field {value}; \
                 XREADGROUP GROUP group consumer COUNT 1 STREAMS key:{same} >; XACK key:{same} group 2{again}-0",
            )
            .in_order_after("XGROUP CREATE key:{next} group $"),
        ],
    ),
    (
        GEO,
        &[
            each("geopos", "GEOPOS key:{key} m:{item}"),
            each("geodist", "GEODIST key:{key} m:{item} m:{item}"),
            each("geosearch", "GEOSEARCH key:{key} FROMMEMBER m:{item} BYRADIUS 200 m ASC COUNT 10"),
            each("geoadd", "GEOADD key:{key} 13.{small}{small} 52.{small}{small} m:{item}"),
        ],
    ),
    (
        HYPERLOGLOG,
        &[
            each("pfadd", "PFADD key:{key} m:{item}"),
            each("pfcount", "PFCOUNT key:{key}"),
            each("pfcount-2", "PFCOUNT key:{key} key:{key}"),
            each("pfmerge", "PFMERGE key:{key} key:{key}"),
        ],
    ),
    (
        ARRAY,
        &[
            each("arget", "ARGET key:{key} {item}"),
            each("armget-5", "ARMGET key:{key} 5x {item}"),
            each("arset", "ARSET key:{key} {item} {value}"),
            each("ardel+arset", "ARDEL key:{key} {item}; ARSET key:{same} {again} {value}"),
        ],
    ),
    (
        NUMBERS,
        &[
            each("first-10", "SORT_RO key:{key} LIMIT 0 10").whole(),
            each("alpha", "SORT_RO key:{key} ALPHA").whole(),
            each("store", "SORT key:{key} STORE result").whole(),
        ],
    ),
    (SET_PAIRS, SET_OPERATIONS),
    (INTEGER_SET_PAIRS, SET_OPERATIONS),
    (
        SORTED_SET_PAIRS,
        &[
            each("zinter", "ZINTER 2 key:{key} other:{same}").whole(),
            each("zdiff", "ZDIFF 2 key:{key} other:{same}").whole(),
            each("zinterstore", "ZINTERSTORE result 2 key:{key} other:{same}").whole(),
            each("zunionstore", "ZUNIONSTORE result 2 key:{key} other:{same}").whole(),
        ],
    ),
];

const SET_OPERATIONS: &[Workload] = &[
    each("sinter", "SINTER key:{key} other:{same}").whole(),
    each("sintercard", "SINTERCARD 2 key:{key} other:{same}").whole(),
    each("sunion", "SUNION key:{key} other:{same}").whole(),
    each("sdiff", "SDIFF key:{key} other:{same}").whole(),
    each("sunionstore", "SUNIONSTORE result key:{key} other:{same}").whole(),
];

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    request: &'static str,
    /// It goes through a whole collection, so fewer commands are kept in flight as collections get larger.
    is_whole: bool,
    /// It replaces the elements with others, so no other measure can use its server afterwards.
    replaces: bool,
    /// Sent for each key first. The requests then go over one connection, since their ids must arrive in order.
    preparation: Option<&'static str>,
}

const fn each(name: &'static str, request: &'static str) -> Workload {
    Workload { name, request, is_whole: false, replaces: false, preparation: None }
}

impl Workload {
    const fn whole(self) -> Workload {
        Workload { is_whole: true, ..self }
    }

    const fn replacing(self) -> Workload {
        Workload { replaces: true, ..self }
    }

    const fn in_order_after(self, preparation: &'static str) -> Workload {
        Workload { preparation: Some(preparation), ..self.replacing() }
    }
}

pub struct CollectionSpeed {
    name: String,
    dataset: Dataset,
    size: u64,
    workload: Workload,
}

/// Those that share a dataset and a size are neighbours, so that one filling serves them all.
pub fn table() -> impl Iterator<Item = CollectionSpeed> {
    TABLE.iter().flat_map(|&(dataset, workloads)| {
        SIZES.into_iter().flat_map(move |size| {
            workloads.iter().map(move |&workload| CollectionSpeed {
                name: format!("{}/{}/{size}", dataset.name, workload.name),
                dataset,
                size,
                workload,
            })
        })
    })
}

impl Measure for CollectionSpeed {
    fn name(&self) -> &str {
        &self.name
    }

    fn describe(&self) -> String {
        format!("{}  (key count {})", self.workload.request, ELEMENTS / self.size)
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let Workload { request, is_whole, replaces, preparation, .. } = self.workload;
        let shape = Shape::new(trial, self.size);
        let holds = (self.dataset.name, shape);
        let server = match trial.kept.take().filter(|(held, _)| *held == holds) {
            Some((_, server)) => server,
            None => self.dataset.serve(trial, shape)?,
        };
        if let Some(preparation) = preparation {
            send_all(&server.tcp(), &mut shape.template(preparation)?, shape.keys)?;
        }
        let (connections, depth) = match self.size {
            _ if preparation.is_some() => (1, DEPTH * DEPTH),
            ELEMENTS if is_whole => (1, 1),
            1000.. if is_whole => (CONNECTIONS, 1),
            _ => (CONNECTIONS, DEPTH),
        };
        let load = Load::connect(&server.tcp(), connections, depth)?;
        let reading = time(trial, &server, load, shape.template(request)?, MOST_COMMANDS)?;
        if !replaces {
            trial.kept.set(Some((holds, server)));
        }
        Ok(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_a_valid_template() {
        for CollectionSpeed { name, dataset, workload, size } in table() {
            for request in [dataset.request, workload.request].into_iter().chain(workload.preparation) {
                assert!(Shape { keys: 1, items: size }.template(request).is_ok(), "{name}");
            }
        }
    }
}
