//! Picking items at random, each as likely as any other.

use std::ops::Range;

use collections::{End, Owned, View};
use resp::{Args, Later, Reply};

use super::Named;
use super::shuffle::Shuffle;
use crate::commands::arguments::{is, signed_count};
use crate::commands::items::{reply_bulk, reply_items};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// How many picks are written at a time. Each is a search from the root.
const PICKS: usize = 256;

pub(super) fn pick<T: Named>(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let request = args.get(2).map(|count| parse::<T>(count, args.skip(3))).transpose()?;
    let mut random = cx.keys.random.fork();
    let view = cx.keys.view::<T>(&args[1])?;
    let len = view.len();
    let Some((count, with_values)) = request else {
        match view.item(random.usize(..len.max(1))) {
            Some(item) => reply_item::<T>(cx.reply, &item, false),
            None => cx.reply.null(),
        }
        return Ok(());
    };
    let repeats = count < 0 && len > 0;
    let count = if repeats { count.unsigned_abs() as usize } else { len.min(count as usize) };
    if with_values {
        cx.reply.pairs(count)
    } else {
        cx.reply.array(count)
    }
    if repeats {
        reply_picks(cx.reply, view, count, with_values, move |_| random.usize(..len));
    } else if count < len {
        let shuffle = Shuffle::new(len, &mut random);
        reply_picks(cx.reply, view, count, with_values, move |turn| shuffle.rank(turn));
    } else {
        reply_items(cx.reply, view, 0..len, End::Front, move |reply, item| reply_item::<T>(reply, &item, with_values));
    }
    Ok(())
}

/// The count, and whether values are asked for.
fn parse<T: Named>(count: &[u8], options: Args<'_>) -> Outcome<(i64, bool)> {
    if T::WITH_VALUES.is_none() && !options.is_empty() {
        return Err(Error::Syntax);
    }
    let count = signed_count(count)?;
    match options.get(0).zip(T::WITH_VALUES) {
        None => Ok((count, false)),
        Some((word, option)) if options.len() > 1 || !is(word, option) => Err(Error::Syntax),
        Some(_) if count.abs() > i64::MAX / 2 => Err(Error::Said("ERR value is out of range")),
        Some(_) => Ok((count, true)),
    }
}

fn reply_item<T: Named>(reply: &mut Reply, item: &T::Item<'_>, with_value: bool) {
    if with_value {
        reply.pair();
    }
    reply_bulk(reply, T::name(item));
    if with_value {
        T::reply_value(reply, item);
    }
}

/// Replies with the item of the rank that each turn picks. The caller announces them, and may then change the
/// collection: all but the first few are written from a frozen version.
pub(in crate::commands) fn reply_picks<T: Named>(
    reply: &mut Reply,
    view: View<'_, T>,
    count: usize,
    with_values: bool,
    rank: impl FnMut(usize) -> usize + Send + 'static,
) {
    let mut picks = Picks { turns: 0..count, with_values, rank };
    if picks.write_some(reply, view) {
        reply.later(Rest { value: view.freeze(), picks });
    }
}

struct Picks<F> {
    turns: Range<usize>,
    with_values: bool,
    rank: F,
}

impl<F: FnMut(usize) -> usize> Picks<F> {
    /// Returns whether any are left.
    fn write_some<T: Named>(&mut self, reply: &mut Reply, view: View<'_, T>) -> bool {
        let most = reply.len() + reply.part();
        for turn in self.turns.by_ref().take(PICKS) {
            let item = view.item((self.rank)(turn)).expect("a pick is below the length");
            reply_item::<T>(reply, &item, self.with_values);
            if reply.len() >= most {
                break;
            }
        }
        !self.turns.is_empty()
    }
}

struct Rest<T, F> {
    value: Owned<T>,
    picks: Picks<F>,
}

impl<T: Named, F: FnMut(usize) -> usize + Send> Later for Rest<T, F> {
    fn write(&mut self, reply: &mut Reply) -> bool {
        self.picks.write_some(reply, self.value.view())
    }

    fn kept(&self) -> usize {
        self.value.kept()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::testing::Rig;

    fn fill(rig: &mut Rig, count: usize) {
        rig.call(&(0..count).map(|n| format!("SADD s m{n}\n")).collect::<String>());
    }

    fn members(reply: &str) -> Vec<&str> {
        reply.split(' ').filter(|word| word.starts_with('m')).collect()
    }

    #[test]
    fn a_positive_count_picks_no_member_twice() {
        let mut rig = Rig::new("");
        fill(&mut rig, 3000);
        for count in [0, 1, 256, 257, 2999, 3000, 3001] {
            let reply = rig.call(&format!("SRANDMEMBER s {count}"));
            let picks = members(&reply);
            assert!(reply.starts_with(&format!("*{}", count.min(3000))));
            assert_eq!([picks.len(), BTreeSet::from_iter(&picks).len()], [count.min(3000); 2]);
        }
    }

    #[test]
    fn a_negative_count_picks_evenly_from_the_set_as_it_was() {
        let mut rig = Rig::new("");
        fill(&mut rig, 4);
        let reply = rig.call("MULTI\nSRANDMEMBER s -40000\nDEL s\nEXEC");
        let picks = members(&reply);
        assert_eq!(picks.len(), 40_000);
        for member in ["m0", "m1", "m2", "m3"] {
            assert!((9000..11_000).contains(&picks.iter().filter(|&&pick| pick == member).count()));
        }
        assert_eq!(rig.call("SRANDMEMBER s -5\nSRANDMEMBER s"), "*0 $-1");
    }

    #[test]
    fn a_trillion_picks_are_written_only_as_they_are_read() {
        let mut rig = Rig::new("");
        fill(&mut rig, 1);
        rig.executor.receive(&mut rig.connections[1], b"SRANDMEMBER s -1000000000000\n");
        rig.connections[1].wake();
        (0..10).for_each(|_| rig.executor.run(&mut rig.connections, &[1]));
        let unsent = rig.connections[1].reply().unsent().collect::<Vec<_>>().concat();
        assert!(unsent.starts_with(b"*1000000000000\r\n$2\r\nm0\r\n") && unsent.len() < 100_000);
    }

    #[test]
    fn values_are_paired_with_their_fields_only_in_resp3() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("HSET h f v\nHRANDFIELD h -2 WITHVALUES"), ":1 *4 $1 f $1 v $1 f $1 v");
        rig.call("HELLO 3");
        assert_eq!(rig.call("HRANDFIELD h 2 WITHVALUES"), "*1 *2 $1 f $1 v");
    }
}
