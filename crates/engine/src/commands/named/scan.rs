//! Listing a collection's items, a few at a time.

use std::mem;

use collections::{End, Kind, Owned, View};
use resp::{Args, Reply, glob_matches};

use super::Named;
use crate::commands::items::reply_bulk;
use crate::commands::scan::{Options, REACH_WORK, STEP_WORK, Subject, cursor, reply_page};
use crate::context::{Context, Job, Step};
use crate::error::Outcome;

/// The most items that are examined between two looks at the work done.
const RUN: usize = 32;

pub(super) fn scan<T: Named>(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (cursor, view) = (cursor(&args[2])?, cx.keys.view::<T>(&args[1])?);
    // Redis does not look at the options unless the key exists.
    if view.is_empty() {
        reply_page(cx.reply, 0, 0);
        return Ok(());
    }
    let options = Options::parse(args.skip(3), if T::KIND == Kind::Hash { Subject::Fields } else { Subject::Members })?;
    let mut page = Page {
        cursor: if view.is_packed() { 0 } else { cursor },
        wanted: if view.is_packed() || T::is_one_page(view) { usize::MAX } else { options.count },
        pattern: (options.pattern != b"*").then(|| options.pattern.into()),
        with_values: T::WITH_VALUES.is_some() && !options.only_names,
        found: cx.reply.draft(),
        found_count: 0,
    };
    if page.advance(view, cx.reply) == Step::More {
        let value = view.freeze();
        cx.defer(Rest { value, page });
    }
    Ok(())
}

struct Page {
    /// In a packed collection, which is always one page, this is a rank.
    cursor: u64,
    /// How many more items are to be examined.
    wanted: usize,
    pattern: Option<Box<[u8]>>,
    with_values: bool,
    found: Reply,
    found_count: usize,
}

impl Page {
    /// Does one step's work, and replies if that fills the page.
    fn advance<T: Named>(&mut self, view: View<'_, T>, reply: &mut Reply) -> Step {
        let (mut work, pattern_len) = (0, self.pattern.as_ref().map_or(0, |pattern| pattern.len()));
        while work < STEP_WORK {
            let (cursor, run) = (self.cursor, (RUN / (1 + pattern_len / 8)).clamp(1, self.wanted));
            let visit = |item| work += self.consider::<T>(&item);
            self.cursor = if view.is_packed() {
                let end = cursor as usize + run;
                view.items(cursor as usize..end, End::Front).for_each(visit);
                if end < view.len() { end as u64 } else { 0 }
            } else {
                T::scan(view, cursor, run, visit)
            };
            work += run * REACH_WORK;
            self.wanted -= run;
            if self.cursor == 0 || self.wanted == 0 || self.found.overflowed() {
                reply_page(reply, self.cursor, self.found_count);
                reply.append(mem::take(&mut self.found));
                return Step::Done;
            }
        }
        Step::More
    }

    /// Returns the work that it took, reckoning with the pattern's worst case.
    fn consider<T: Named>(&mut self, item: &T::Item<'_>) -> usize {
        let (name, before) = (T::name(item), self.found.len());
        if self.pattern.as_ref().is_none_or(|pattern| glob_matches(pattern, name.bytes(), false)) {
            reply_bulk(&mut self.found, name);
            if self.with_values {
                T::reply_value_as_text(&mut self.found, item);
            }
            self.found_count += 1 + usize::from(self.with_values);
        }
        self.found.len().saturating_sub(before) + self.pattern.as_ref().map_or(0, |pattern| pattern.len() * name.len())
    }
}

/// A page that takes more than a step.
struct Rest<T> {
    value: Owned<T>,
    page: Page,
}

impl<T: Named> Job for Rest<T> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        self.page.advance(self.value.view(), cx.reply)
    }

    fn memory(&self) -> usize {
        self.page.found.memory() + self.page.pattern.as_ref().map_or(0, |pattern| pattern.len())
    }

    fn kept(&self) -> usize {
        self.value.kept()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    fn fill(rig: &mut Rig, prefix: &str, count: usize) {
        rig.call(&(0..count).map(|n| format!("HSET h {prefix}{n} v\n")).collect::<String>());
    }

    #[test]
    fn a_scan_shows_each_lasting_field_once_while_the_hash_grows() {
        let (mut rig, mut cursor, mut seen) = (Rig::new(""), "0".to_owned(), Vec::new());
        fill(&mut rig, "old:", 3000);
        for page in 0.. {
            let reply = rig.call(&format!("HSCAN h {cursor} MATCH old:* COUNT {}", [7, 500][page % 2]));
            cursor = reply.split(' ').nth(2).unwrap().into();
            seen.extend(reply.split(' ').filter_map(|word| word.strip_prefix("old:")?.parse::<usize>().ok()));
            if cursor == "0" {
                assert!(page > 10);
                break;
            }
            fill(&mut rig, &format!("new:{page}:"), 50);
        }
        seen.sort_unstable();
        assert_eq!(seen, (0..3000).collect::<Vec<_>>());
    }

    #[test]
    fn a_long_page_lets_others_write_and_shows_the_hash_as_it_was() {
        let mut rig = Rig::new("");
        fill(&mut rig, "f", 50_000);
        rig.executor.receive(&mut rig.connections[1], b"HSCAN h 0 COUNT 9223372036854775807 NOVALUES\n");
        rig.connections[1].wake();
        rig.executor.run(&mut rig.connections, &[1]);
        assert!(rig.connections[1].reply().is_empty());
        assert_eq!(rig.call("DEL h"), ":1");
        assert!(rig.call_on(1, "PING").starts_with("*2 $1 0 *50000 "));
    }

    #[test]
    fn a_costly_pattern_still_sees_every_field() {
        for count in [100, 1000] {
            let mut rig = Rig::new("");
            fill(&mut rig, &"a".repeat(40), count);
            let reply = rig.call(&format!("HSCAN h 0 COUNT 5000 MATCH *[{}]", "7".repeat(2000)));
            assert!(reply.starts_with(&format!("*2 $1 0 *{} ", count / 5)));
        }
    }

    #[test]
    fn a_small_set_is_one_page_and_no_cursor_is_out_of_range() {
        let mut rig = Rig::new("");
        rig.call(&(0..512).map(|n| format!("SADD s {n}\n")).collect::<String>());
        assert!(rig.call("SSCAN s 0 COUNT 1").starts_with("*2 $1 0 *512 "));
        fill(&mut rig, "f", 1000);
        assert_eq!(rig.call("HSCAN h 18446744073709551615"), "*2 $1 0 *0");
        assert!(rig.call("SSCAN s 18446744073709551615").starts_with("*2 $1 0 "));
    }
}
