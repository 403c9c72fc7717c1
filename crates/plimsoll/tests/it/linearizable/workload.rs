//! Random commands on a few keys.

use fastrand::Rng;

use super::history::Moment;
use super::model::LARGE_SET;

/// Deadlines are multiples of this many milliseconds, so that keys often die together.
const DEADLINE_STEP: i64 = 4;
const BLOCK_SECONDS: &str = "0.003";

/// A command, and the keys that it names.
pub struct Drawn {
    pub line: String,
    pub keys: Vec<String>,
}

pub struct Workload {
    pub random: Rng,
    /// What the keys' names begin with.
    prefix: String,
}

impl Workload {
    pub fn new(seed: u64, prefix: String) -> Workload {
        Workload { random: Rng::with_seed(seed), prefix }
    }

    pub fn any(&mut self) -> Drawn {
        match self.random.usize(..10) {
            0..5 => self.on_strings(),
            5..7 => self.on_lists(),
            7 => self.on_a_hash(),
            _ => self.on_lasting_keys(),
        }
    }

    pub fn read_of_a_string(&mut self) -> Drawn {
        self.fill("abc", &["GET $0"])
    }

    fn on_strings(&mut self) -> Drawn {
        const FORMS: &[&str] = &[
            "GET $0",
            "MGET $0 $1 $2",
            "MGET $0 $1 $2",
            "EXISTS $0 $1",
            "MSET $0 $value $1 $value",
            "SET $0 $value GET PXAT $deadline",
            "SET $0 $value GET PXAT $deadline",
            "SET $0 $value NX PXAT $deadline",
            "PEXPIREAT $0 $deadline",
            "INCR $0",
            "RENAME $0 $1",
            "DEL $0 $1",
        ];
        self.fill("abc", FORMS)
    }

    fn on_lists(&mut self) -> Drawn {
        const FORMS: &[&str] = &[
            "RPUSH $0 $value",
            "RPUSH $0 $value",
            "RPUSH $0 $value",
            "LPOP $0",
            "BLPOP $0 $1 $timeout",
            "BLPOP $0 $1 $timeout",
            "BLMOVE $0 $1 LEFT RIGHT $timeout",
            "LRANGE $0 0 -1",
            "PEXPIREAT $0 $deadline",
        ];
        self.fill("lm", FORMS)
    }

    fn on_a_hash(&mut self) -> Drawn {
        self.fill("h", &["HSETEX $0 PXAT $deadline FIELDS 1 $member $value", "HMGET $0 0 1 2"])
    }

    /// These keys are never given a deadline.
    pub fn on_lasting_keys(&mut self) -> Drawn {
        match self.random.usize(..16) {
            0..8 => self.fill("xy", &["INCR $0", "MGET $0 $1"]),
            8..13 => self.fill("st", &["SADD $0 $member", "SREM $0 $member", "SMOVE $0 $1 $member"]),
            13..15 => self.fill("stu", &["SMISMEMBER $0 0 1 2"]),
            _ => self.fill("st", &["SUNIONSTORE $u $large $0 $1"]),
        }
    }

    /// One of `forms`, in which `$0`, `$1` and `$2` are different ones of the keys that `letters` name.
    fn fill(&mut self, letters: &str, forms: &[&str]) -> Drawn {
        let (mut letters, mut keys) = (letters.chars().collect::<Vec<_>>(), Vec::new());
        self.random.shuffle(&mut letters);
        let mut key = |name: String| {
            keys.push(name.clone());
            name
        };
        let words = self.random.choice(forms).unwrap().split(' ').map(|word| match word.strip_prefix('$') {
            None => word.into(),
            Some("value") => self.random.u32(..1_000_000_000).to_string(),
            Some("member") => self.random.u32(..3).to_string(),
            Some("timeout") => BLOCK_SECONDS.into(),
            Some("deadline") => {
                ((Moment::now().millis / DEADLINE_STEP + self.random.i64(1..=2)) * DEADLINE_STEP).to_string()
            }
            Some("large") => key(LARGE_SET.into()),
            Some("u") => key(format!("{}u", self.prefix)),
            Some(place) => key(format!("{}{}", self.prefix, letters[place.parse::<usize>().unwrap()])),
        });
        Drawn { line: words.collect::<Vec<_>>().join(" "), keys }
    }
}
