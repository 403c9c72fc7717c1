//! Arguments and data at the edges, among enough ordinary ones to get a call past its checks.

use fastrand::Rng;

use crate::support::{Args, Port, args, commands, pattern};

/// Each is a limit of some type, or reaches one when it is scaled to milliseconds or bits.
const EDGES: &[i128] = &[
    0,
    1 << 7,
    1 << 8,
    1 << 15,
    1 << 16,
    1 << 31,
    1 << 32,
    1 << 40,
    1 << 46,
    1 << 48,
    1 << 53,
    1 << 60,
    1 << 62,
    1 << 63,
    1 << 63,
    1 << 64,
    (1 << 63) / 1000,
    (1 << 63) / 1000 - 2_000_000_000,
    (1 << 63) - 2_000_000_000_000,
    (1 << 63) / 1_000_000,
];
const ODD: &str = "| |nan|-nan|inf|-inf|-0|0.5|-0.5|1e308|-1e308|1.7976931348623157e308|5e-324|1e4932|1e19|9.2e15|1e-9\
    |0x7fffffffffffffff|-|+|(|[|*|$|\0|\r\n|é";
const IDS: &str =
    "0|0-0|0-1|1-1|2-1|2-1|3-1|200-1|9000|5-*|*|-|+|$|>|>|(0-0|(2-1|(-|MAX|MAX-0|MAX-*|1-MAX|MAX-MAX|(MAX-MAX";
const PATTERNS: &str = "*|*|1*|#|string:*|hash:*->1|nosort|[|[^|[a-|\\|(a*)*b|a{65536}|(((";
const FUNCTION: &str = "#!lua name=library\nredis.register_function('echo', function(_, args) return args end)";

/// The groups of commands that work on one type of key. Each has three keys: small, large, and with values at the limits.
pub const TYPES: &[&str] =
    &["string", "bitmap", "hyperloglog", "hash", "list", "set", "sorted-set", "geo", "stream", "array"];
const SIZES: [&str; 3] = ["small", "large", "edge"];
const DATA: &str = "FLUSHALL; SET string:small 1; SET string:edge 9223372036854775807 PXAT 9223372036854775807; \
    SET bitmap:small abc; SET bitmap:edge -9223372036854775808; PFADD hyperloglog:small 1 2; SET hyperloglog:edge HYLL; \
    HSET hash:small 1 1 2 x; HSET hash:edge 0 1e308 1 9223372036854775807 2 -9223372036854775808; \
    HPEXPIREAT hash:edge 70368744177663 FIELDS 1 1; RPUSH list:small 1 2 1; RPUSH list:edge 1; SADD set:small 1 2 x; \
    SADD set:edge 1 9223372036854775807 -9223372036854775808; ZADD sorted-set:small 1 1 2 2 2 3; \
    ZADD sorted-set:edge inf 1 -inf 2 1e308 3 0 0; GEOADD geo:small 1 1 1 2 2 2; \
    GEOADD geo:edge 180 85.05112878 1 -180 -85.05112878 2; ZADD geo:edge inf 3 -1 0; XADD stream:small 1-1 1 1; \
    XADD stream:small 2-1 1 1; XADD stream:edge 0-1 1 1; XADD stream:edge 18446744073709551615-18446744073709551614 1 1; \
    XSETID stream:edge 18446744073709551615-18446744073709551614 ENTRIESADDED 9223372036854775807; \
    ARINSERT array:small 1 2 x; ARMSET array:edge 0 9223372036854775807 1 1e308 18446744073709551614 1; \
    ARSEEK array:edge 18446744073709551613";
/// Elements in a large key: enough for a tree of pages.
const LARGE: usize = 700;

pub fn keys() -> impl Iterator<Item = String> {
    TYPES.iter().flat_map(|kind| SIZES.map(|size| format!("{kind}:{size}")))
}

/// Commands that replace all data with the [`keys`].
pub fn data() -> Vec<Args> {
    let large = |command: &str, kind: &str, item: fn(usize) -> Args| {
        args![command, format!("{kind}:large")].into_iter().chain((0..LARGE).flat_map(item)).collect()
    };
    let mut all: Vec<_> = commands(DATA).collect();
    all.extend(["string:large", "bitmap:large"].map(|key| args!["SET", key, pattern(1, 33_000)]));
    all.extend([
        large("PFADD", "hyperloglog", |number| args![number, LARGE + number, 2 * LARGE + number]),
        large("HSET", "hash", |number| args![number, number]),
        large("RPUSH", "list", |number| args![pattern(number, number % 30)]),
        large("SADD", "set", |number| args![number]),
        large("ZADD", "sorted-set", |number| args![number / 2, number]),
        large("GEOADD", "geo", |number| args![number % 180, number % 80, number]),
        large("ARMSET", "array", |number| args![number * number, number]),
        args!["FUNCTION", "LOAD", "REPLACE", FUNCTION],
    ]);
    all.extend(
        (1..250).map(|number| args!["XADD", "stream:large", format!("{number}-1"), number, pattern(number, 30)]),
    );
    for key in SIZES.map(|size| format!("stream:{size}")) {
        all.extend(commands(&format!("XGROUP CREATE {key} 1 0; XREADGROUP GROUP 1 1 COUNT 150 STREAMS {key} >")));
    }
    all
}

pub struct Vocabulary {
    pub random: Rng,
    /// How often each part of the present call repeats.
    pub repeats: usize,
    /// What `DUMP` has given.
    pub payloads: Args,
    /// The only place that the server is ever told to connect to. Nothing listens there.
    nowhere: Port,
}

impl Vocabulary {
    pub fn new(seed: u64) -> Vocabulary {
        Vocabulary { random: Rng::with_seed(seed), repeats: 1, payloads: vec![Vec::new()], nowhere: Port::claim() }
    }

    fn one_of(&mut self, choices: &str) -> Vec<u8> {
        self.random.choice(choices.split('|').collect::<Vec<_>>()).unwrap().replace("MAX", &u64::MAX.to_string()).into()
    }

    pub fn extreme(&mut self) -> Vec<u8> {
        match self.random.usize(..40) {
            0 => vec![b'9'; self.random.choice([300, 5000, 70_000]).unwrap()],
            1 => b"\xff\xfe".into(),
            2..10 => self.one_of(ODD),
            10..22 => self.one_of("9223372036854775807|-9223372036854775808|MAX"),
            _ => self.edge().into(),
        }
    }

    fn edge(&mut self) -> String {
        let sign = if self.random.usize(..3) == 0 { -1 } else { 1 };
        (sign * (self.random.choice(EDGES).unwrap() + self.random.choice([-2, -1, -1, -1, 0, 0, 1]).unwrap()))
            .to_string()
    }

    pub fn key(&mut self, group: &str) -> Vec<u8> {
        match self.random.usize(..20) {
            0 | 1 => self.one_of("absent|absent|other|"),
            2.. if TYPES.contains(&group) && self.random.usize(..10) > 0 => {
                format!("{group}:{}", self.random.choice(SIZES).unwrap()).into()
            }
            _ => self.random.choice(keys().collect::<Vec<_>>()).unwrap().into(),
        }
    }

    /// For an argument that the syntax calls `name`.
    pub fn value(&mut self, group: &str, name: &str) -> Vec<u8> {
        let roll = self.random.usize(..100);
        match (group, name) {
            (_, "host") => "127.0.0.1".into(),
            (_, "port") => self.nowhere.number.to_string().into(),
            _ if roll < 8 => self.extreme(),
            (_, "numkeys" | "numfields" | "numids") => self.repeats.to_string().into(),
            (_, "group" | "consumer" | "bit") => "1".into(),
            (_, "payload") => self.random.choice(&self.payloads).unwrap().clone(),
            (_, "pattern") => self.one_of(PATTERNS),
            (_, "script") => "return {KEYS, ARGV}".into(),
            (_, "function") => "echo".into(),
            (_, "code") => FUNCTION.into(),
            (_, "digest") => "0123456789abcdef".into(),
            (_, "option") => self.one_of("ack|getack|capa|rdb-only"),
            ("stream", "start" | "end" | "threshold") if roll < 80 => self.one_of(IDS),
            ("stream", _) if name.ends_with("id") => self.one_of(IDS),
            ("bitmap", "type") => self.one_of("i1|u1|i8|u8|i63|u63|i64|i64|u64|i0"),
            ("bitmap", "offset") if roll < 20 => format!("#{}", self.edge()).into(),
            ("sorted-set", "min" | "max" | "start" | "stop") if roll < 55 => self.one_of("-|+|[1|(2|[|-inf|+inf|(inf"),
            ("geo", "longitude" | "latitude") if roll < 90 => self.one_of("0|1|-1|85.05112878|-85.05112878|180|-180"),
            _ if roll < 45 => self.extreme(),
            _ => self.one_of("0|1|1|2|3|-1|100"),
        }
    }
}
