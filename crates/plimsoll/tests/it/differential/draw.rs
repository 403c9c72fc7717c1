//! Random arguments, leaning to the edges.
//!
//! No reply may depend on how fast the test runs. So a deadline has either passed already or is hours away, and no
//! two relative lifetimes are close, or `EXPIRE … GT` would turn on the tick of a millisecond.

use std::ops::{Range, RangeInclusive};

use fastrand::Rng;

use crate::support::{Args, ToArg};

/// Two centuries away. No relative lifetime ends in here, so these deadlines must match to the millisecond.
pub const ABSOLUTE_DEADLINES_MS: Range<i64> = 7_000_000_000_000..7_000_000_010_000;
/// The least distance between two relative lifetimes: far longer than a sequence takes.
const LIFETIME_GAP_MS: i64 = 10_000_000;
/// How many relative lifetimes there are. A prime, so that a stride visits each once, in no particular order.
const LIFETIMES: i64 = 100_003;

/// As `TYPE` names them.
pub const COLLECTION_TYPES: &[&str] = &["hash", "set", "list", "zset", "stream", "array"];

const NOT_INTEGERS: &[&str] =
    &["", "x", "1.5", "1e3", "+1", "01", "-0", " 1", "1 ", "-", "0x10", "9223372036854775808", "-9223372036854775809"];
const EXTREME_INTEGERS: &[i64] = &[i64::MAX, i64::MAX - 1, i64::MIN, i64::MIN + 1, 1 << 31, -(1 << 31) - 1, 1 << 32];
const ODD_FLOATS: &[&str] = &[
    "inf",
    "-Infinity",
    "nan",
    "1e4932",
    "-1e4932",
    "1e5000",
    "1e-5000",
    "1e-20",
    "-0.0",
    "0x1.8p3",
    ".5",
    "5.",
    "1e",
    "",
    " 1",
    "1 ",
    "1,5",
    "1.7976931348623157e308",
];

/// The unit of a lifetime or deadline.
#[derive(Clone, Copy)]
pub enum Unit {
    Seconds = 1000,
    Millis = 1,
}

pub struct Draw {
    rng: Rng,
    last_lifetime: i64,
    stream_time: i64,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), last_lifetime: 0, stream_time: 1 }
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rng.usize(..bound)
    }

    pub fn between(&mut self, range: RangeInclusive<i64>) -> i64 {
        self.rng.i64(range)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// `command`, followed by a number of groups of arguments.
    pub fn extend(
        &mut self,
        mut command: Args,
        groups: RangeInclusive<usize>,
        mut group: impl FnMut(&mut Self) -> Args,
    ) -> Args {
        for _ in 0..self.rng.usize(groups) {
            command.extend(group(self));
        }
        command
    }

    pub fn text(&mut self, alphabet: &[u8], len: RangeInclusive<usize>) -> Vec<u8> {
        (0..self.rng.usize(len)).map(|_| self.pick(alphabet)).collect()
    }

    /// Mostly one of a few keys, so that commands meet each other's work.
    pub fn key(&mut self) -> Vec<u8> {
        match self.below(100) {
            0..6 => self.collection_key(),
            6..70 => format!("k{}", self.below(8)).into(),
            70..85 => format!("user:{}", self.below(150)).into(),
            85..96 => {
                self.pick::<&[u8]>(&[b"", b"\0", b"k\0a", b"k\0b", b"\xff\xfe", b"a b\r\n", b"k[1]*", b"K1"]).into()
            }
            // Long keys differ only at the very end.
            96..99 => [vec![b'L'; 299], self.text(b"ab", 1..=1)].concat(),
            _ => [vec![b'H'; 40_000], self.text(b"ab", 1..=1)].concat(),
        }
    }

    /// One of the few keys that usually hold the type `kind`.
    pub fn key_of(&mut self, kind: &str) -> Vec<u8> {
        format!("{kind}{}", self.below(4)).into()
    }

    pub fn collection_key(&mut self) -> Vec<u8> {
        let kind = self.pick(COLLECTION_TYPES);
        self.key_of(kind)
    }

    /// The first part of a new stream id. It never falls, and often stays.
    pub fn stream_time(&mut self) -> i64 {
        self.stream_time += self.pick(&[0, 0, 1, 1, 2, 200]);
        self.stream_time
    }

    pub fn past_stream_time(&mut self) -> i64 {
        self.between(0..=self.stream_time)
    }

    pub fn value(&mut self) -> Vec<u8> {
        let len = match self.below(100) {
            0..25 => return self.integer(),
            25..32 => return self.float(),
            32..37 => 0,
            37..70 => self.rng.usize(1..=24),
            70..80 => self.rng.usize(43..=46),
            80..88 => self.rng.usize(254..=257),
            88..94 => self.rng.usize(25..1200),
            94..98 => self.rng.usize(4000..6000),
            _ => self.rng.usize(30_000..70_000),
        };
        match self.below(4) {
            0 => vec![self.pick(&[0, 0xff, b'a']); len],
            1 => self.text(b"abc \r\n", len..=len),
            _ => {
                let mut noise = vec![0; len];
                self.rng.fill(&mut noise);
                noise
            }
        }
    }

    /// Usually an integer, of any size.
    pub fn integer(&mut self) -> Vec<u8> {
        match self.below(10) {
            0 => self.not_integer(),
            1 => self.pick(EXTREME_INTEGERS).to_arg(),
            2 | 3 => (self.rng.i64(..) >> self.below(64)).to_arg(),
            _ => self.between(-12..=12).to_arg(),
        }
    }

    pub fn not_integer(&mut self) -> Vec<u8> {
        self.pick(NOT_INTEGERS).into()
    }

    /// Usually a position in a string, from either end.
    pub fn index(&mut self) -> Vec<u8> {
        match self.below(4) {
            0 => self.integer(),
            1 => self.between(-400..=400).to_arg(),
            _ => self.between(-25..=25).to_arg(),
        }
    }

    /// A place to write at: near enough to be cheap, or refused. `limit` is the first that is out of range.
    pub fn offset(&mut self, limit: i64) -> Vec<u8> {
        match self.below(40) {
            0 => self.not_integer(),
            1 => self.pick(&[-1, limit, i64::MAX, i64::MIN]).to_arg(),
            2 => self.below(100_000).to_arg(),
            3..10 => self.below(2200).to_arg(),
            _ => self.below(70).to_arg(),
        }
    }

    pub fn float(&mut self) -> Vec<u8> {
        match self.below(8) {
            0 => self.pick(ODD_FLOATS).into(),
            1 => format!("{}e{}", self.between(-999..=999), self.between(-25..=25)).into(),
            _ => format!("{}.{}", self.between(-50..=5000), self.below(1000)).into(),
        }
    }

    /// A lifetime that is long, over, or refused.
    pub fn lifetime(&mut self, unit: Unit) -> Vec<u8> {
        let per_unit = unit as i64;
        match self.below(30) {
            0 => self.not_integer(),
            1 | 2 => self.pick(&[0, -1, -5000, i64::MIN, i64::MIN / 1000]).to_arg(),
            // The first overflows when it is scaled, the second when the time is added.
            3 => self.pick(&[i64::MAX, i64::MAX / per_unit]).to_arg(),
            4 => ((i64::MAX / 2 + self.long_lifetime_ms()) / per_unit).to_arg(),
            _ => (self.long_lifetime_ms() / per_unit).to_arg(),
        }
    }

    pub fn long_lifetime_ms(&mut self) -> i64 {
        self.last_lifetime = (self.last_lifetime + 61_803) % LIFETIMES;
        (self.last_lifetime + 1) * LIFETIME_GAP_MS + self.between(0..=999)
    }

    /// A Unix time that is far ahead, past, or refused. Equal ones are common.
    pub fn deadline(&mut self, unit: Unit) -> Vec<u8> {
        match self.below(20) {
            0 => self.not_integer(),
            1 | 2 => self.pick(&[0, -1, 1, 1_000_000_000, i64::MIN]).to_arg(),
            3 => self.pick(&[i64::MAX / 1000, i64::MAX / 1000 + 1, i64::MAX - 1000]).to_arg(),
            _ => (self.distant_deadline_ms() / unit as i64).to_arg(),
        }
    }

    pub fn distant_deadline_ms(&mut self) -> i64 {
        ABSOLUTE_DEADLINES_MS.start + self.pick(&[0, 1, 499, 500, 1000, 2000, 5999])
    }

    pub fn database(&mut self) -> Vec<u8> {
        if self.one_in(8) {
            self.pick(&["16", "-1", "x", "", "01", "4294967296"])
        } else {
            self.pick(&["0", "0", "1", "15"])
        }
        .into()
    }

    pub fn pattern(&mut self) -> Vec<u8> {
        match self.below(3) {
            0 => self.text(b"k1**?[]^-\\a\xff", 0..=6),
            _ => self.pick(&["*", "**", "k?", "user:1*", "*[0-4]", "[^k]*", "k[7-2]", "k\\[*", "*b", "k1", ""]).into(),
        }
    }

    /// Now and then spoils a command. No argument moves and none becomes a number, since a number in the wrong place
    /// could be a short lifetime or a vast offset.
    pub fn garble(&mut self, mut command: Args) -> Args {
        let junk = self.pick(&["nope", "", "two\r\nlines"]).to_arg();
        let at = self.below(command.len());
        match self.below(60) {
            0 | 1 => command.truncate(at + 1),
            2 => command.push(junk),
            3 if at > 0 => command[at] = junk,
            4..10 => command.iter_mut().filter(|arg| is_keyword(arg)).for_each(|arg| arg.make_ascii_lowercase()),
            _ => {}
        }
        command
    }
}

fn is_keyword(arg: &[u8]) -> bool {
    arg.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_')
}
