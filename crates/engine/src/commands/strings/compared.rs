//! Writes that depend on what a string is, or on its digest.

use pages::{MAX_COPIED_AT_ONCE, Text};
use resp::{Args, Reply};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::frozen::{Frozen, read_in_steps};
use super::painting::excerpt;
use super::{Condition, Options, set_with};
use crate::commands::arguments::keyword;
use crate::commands::derived::or_fail;
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::Keyspace;

const DIGITS: usize = 16;
/// The bytes that are digested in one step.
const SLICE: usize = 256 * 1024;
/// Up to this many are digested at once. A job would make a writer copy the whole string.
const MAX_DIGESTED_AT_ONCE: usize = 4 * MAX_COPIED_AT_ONCE;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Test {
    is_of_digest: bool,
    wants_equal: bool,
}

const TESTS: [(&str, Test); 4] = [
    ("IFEQ", Test { is_of_digest: false, wants_equal: true }),
    ("IFNE", Test { is_of_digest: false, wants_equal: false }),
    ("IFDEQ", Test { is_of_digest: true, wants_equal: true }),
    ("IFDNE", Test { is_of_digest: true, wants_equal: false }),
];

fn spell(digest: u64) -> [u8; DIGITS] {
    std::array::from_fn(|place| b"0123456789abcdef"[(digest >> (60 - 4 * place)) as usize & 15])
}

/// As in Redis, only its length is checked. Other characters match nothing.
fn given_digest(word: &[u8]) -> Outcome<[u8; DIGITS]> {
    word.try_into().map_err(|_| Error::Said("ERR must be exactly 16 hexadecimal characters"))
}

impl Test {
    fn passes(self, string: &[u8], given: &[u8]) -> Outcome<bool> {
        Ok(match self.is_of_digest {
            true => self.passes_digest(given_digest(given)?, xxh3_64(string)),
            false => (string == given) == self.wants_equal,
        })
    }

    fn passes_digest(self, given: [u8; DIGITS], digest: u64) -> bool {
        given.eq_ignore_ascii_case(&spell(digest)) == self.wants_equal
    }
}

/// `SET` with a comparison among its options.
#[cold]
pub(super) fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut comparison = None;
    let mut options = Options::parse_with(args.skip(3), "KEEPTTL", |word, given, earlier| {
        keyword(word, &TESTS).is_some_and(|test| {
            earlier.condition.is_none() && comparison.replace((test, given)).is_none_or(|(other, _)| other == test)
        })
    })?;
    let (expiry, (test, given)) = (options.expiry(cx.keys.now, "set")?, comparison.ok_or(Error::Syntax)?);
    // A comparison that fails becomes a condition that does. With `NX` there is never a string to compare.
    let mut slot = cx.keys.slot(&args[1]);
    let exists = slot.exists();
    match if options.condition == Some(Condition::Absent) { None } else { slot.string()? } {
        Some(text) if !test.passes(text.bytes(), given)? => options.condition = Some(Condition::Absent),
        None if test.wants_equal && !exists => options.condition = Some(Condition::Present),
        _ => {}
    }
    set_with(cx, &args[1], &args[2], expiry, &options)
}

/// Removes a key if it is to go, and replies whether it went.
fn remove_if(keys: &mut Keyspace, reply: &mut Reply, key: &[u8], goes: bool) {
    let mut slot = keys.slot(key);
    slot.touch_as_read();
    reply.count((goes && slot.remove()).into());
}

pub(super) fn delifeq(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_equal = cx.keys.slot(&args[1]).string()?.is_some_and(|text| text.bytes() == &args[2]);
    remove_if(cx.keys, cx.reply, &args[1], is_equal);
    Ok(())
}

pub(super) fn delex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() != 2 && args.len() != 4 {
        return Err(Error::Arity("delex"));
    }
    let (key, may_defer) = (&args[1], !cx.keys.in_transaction);
    let mut goes = true;
    if args.len() == 4 {
        cx.keys.announce_if_missing(key);
    }
    let (mut slot, no_string) =
        (cx.keys.slot(key), Error::Said("ERR Key should be of string type if conditions are specified"));
    if args.len() == 4
        && let Some(text) = slot.string().or(Err(no_string))?
    {
        let test =
            keyword(&args[2], &TESTS).ok_or(Error::Said("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"))?;
        if test.is_of_digest && text.len() > MAX_DIGESTED_AT_ONCE && may_defer {
            let (given, string) = (given_digest(&args[3])?, Frozen::of(Some(text)));
            cx.defer(Removal { key: key.into(), test, given, string, digest: Digest::default() });
            return Ok(());
        }
        goes = test.passes(text.bytes(), &args[3])?;
    }
    remove_if(cx.keys, cx.reply, key, goes);
    Ok(())
}

pub(super) fn digest(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.keys.read_string(&args[1])? {
        None => cx.reply.null(),
        Some(text) if text.len() <= MAX_DIGESTED_AT_ONCE => cx.reply.bulk(&spell(xxh3_64(text.bytes()))),
        Some(text) => {
            let mut digest = Digest::default();
            let job = read_in_steps(text, cx.reply, true, move |string, reply| {
                digest.step(string).map(|digest| reply.bulk(&spell(digest))).map_or(Step::More, |()| Step::Done)
            });
            job.into_iter().for_each(|job| cx.defer(job));
        }
    }
    Ok(())
}

/// The digest of a huge string, as far as it has got.
#[derive(Default)]
struct Digest {
    hasher: Xxh3Default,
    done: usize,
}

impl Digest {
    /// Returns the digest once it is complete.
    fn step(&mut self, string: &[u8]) -> Option<u64> {
        let slice = excerpt(string, self.done, SLICE);
        self.hasher.update(slice);
        self.done += slice.len();
        (self.done == string.len()).then(|| self.hasher.digest())
    }
}

/// `DELEX` by the digest of a huge string. It takes effect at its end.
struct Removal {
    key: Box<[u8]>,
    test: Test,
    given: [u8; DIGITS],
    string: Frozen,
    digest: Digest,
}

impl Job for Removal {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let Some(digest) = self.digest.step(self.string.bytes()) else { return Step::More };
        match cx.keys.may_write_now() {
            Ok(true) => {}
            other => return or_fail(cx, other.map(|_| Step::Blocked)),
        }
        let finish = |keys: &mut Keyspace| {
            // A string that has changed meanwhile is digested under the lock, so that writers cannot hold this off.
            let mut slot = keys.slot(&self.key);
            let now = slot.string().ok().flatten().map(Text::bytes);
            let digest = now.map(|now| if std::ptr::eq(now, self.string.bytes()) { digest } else { xxh3_64(now) });
            let goes = digest.is_some_and(|digest| self.test.passes_digest(self.given, digest));
            remove_if(keys, cx.reply, &self.key, goes);
        };
        cx.keys.with_keys([&*self.key], finish).map_or(Step::Blocked, |()| Step::Done)
    }

    fn memory(&self) -> usize {
        self.key.len() + self.string.memory()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Rig;

    #[test]
    fn delifeq_removes_only_the_string_that_it_is_given() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k v\nDELIFEQ k w\nDELIFEQ k v\nDELIFEQ k v\nEXISTS k"), "+OK :0 :1 :0 :0");
        assert!(rig.call("RPUSH k v\nDELIFEQ k v").starts_with(":1 -WRONGTYPE"));
    }

    #[test]
    fn a_lease_that_its_holder_renews_stays_one() {
        let mut rig = Rig::new("--maxmemory 10mb");
        assert_eq!(rig.call("SET lock me NX PX 100\nSET lock me IFEQ me PX 900\nPTTL lock"), "+OK +OK :900");
        assert_eq!(rig.call("SET lock you IFEQ you PX 5\nSET other me IFNE you PX 5\nPTTL lock"), "$-1 +OK :900");
        assert!(rig.call("INFO").contains(" leases:1 "));
    }

    #[test]
    fn a_malformed_digest_gets_one_reply_even_with_get() {
        assert_eq!(
            Rig::new("").call("SET k v\nSET k w IFDEQ 1 GET"),
            "+OK -ERR must be exactly 16 hexadecimal characters"
        );
    }

    #[test]
    fn a_huge_string_is_digested_in_slices_and_judged_as_it_is_at_the_end() {
        let (mut rig, string) = (Rig::new(""), vec![7; 2 * MAX_DIGESTED_AT_ONCE + 5]);
        let digest = format!("{:016x}", xxh3_64(&string));
        rig.call_with(&[b"SET", b"k", &string]);
        rig.begin(0, &[b"DIGEST", b"k"]);
        assert_eq!(rig.call("COPY k twin"), format!("$16 {digest} :1"));
        rig.begin(0, &[b"DELEX", b"k", b"IFDEQ", digest.as_bytes()]);
        rig.call_on(1, "SET k other");
        assert_eq!(rig.call("EXISTS k"), ":0 :1");
        rig.begin(0, &[b"DELEX", b"twin", b"IFDEQ", digest.as_bytes()]);
        assert_eq!(rig.call("EXISTS twin"), ":1 :0");
    }
}
