//! `INFO`: choosing sections and laying them out.

mod sections;

use std::fmt::{Display, Write};

use insight::text::human;
use resp::Args;

use super::arguments::is;
use super::survey::Survey;
use crate::command::{Command, Scope, flags, tips};
use crate::context::Context;
use crate::error::Outcome;

pub(super) const COMMANDS: &[Command] = &[Command::new("info", -1, info)
    .flags(flags!(Flags: LOADING STALE))
    .categories(flags!(Categories: DANGEROUS))
    .tips(tips::REPORT_OF_EACH_SHARD)
    .scope(Scope::Roaming)
    .docs("[section ...]", "Reports the server's state and counters.")];

struct Section {
    title: &'static str,
    is_default: bool,
    needs_survey: bool,
    write: fn(&mut Page, &mut Context<'_>, &Survey),
}

impl Section {
    const fn new(title: &'static str, write: fn(&mut Page, &mut Context<'_>, &Survey)) -> Section {
        Section { title, is_default: true, needs_survey: false, write }
    }

    fn answers_to(&self, name: &[u8]) -> bool {
        is(name, self.title) || is(name, "all") || is(name, "everything") || self.is_default && is(name, "default")
    }
}

/// In Redis's order.
static SECTIONS: &[Section] = &[
    Section::new("Server", sections::server),
    Section::new("Clients", sections::clients),
    Section { needs_survey: true, ..Section::new("Memory", sections::memory) },
    Section::new("Persistence", sections::persistence),
    Section { needs_survey: true, ..Section::new("Stats", sections::stats) },
    Section::new("Replication", sections::replication),
    Section::new("CPU", sections::cpu),
    Section::new("Hotkeys", sections::hot_keys),
    Section { is_default: false, ..Section::new("Commandstats", sections::commandstats) },
    Section::new("Errorstats", sections::errorstats),
    Section { is_default: false, ..Section::new("Latencystats", sections::latencystats) },
    Section::new("Cluster", sections::cluster),
    Section { needs_survey: true, ..Section::new("Keyspace", sections::keyspace) },
];

fn info(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let names = args.skip(1);
    let is_chosen = |section: &&Section| {
        names.is_empty() && section.is_default || names.iter().any(|name| section.answers_to(name))
    };
    let chosen: Vec<_> = SECTIONS.iter().filter(is_chosen).collect();
    if chosen.iter().any(|section| section.needs_survey) {
        Survey::defer(cx, move |cx, survey| report(cx, &chosen, survey));
    } else {
        report(cx, &chosen, &Survey::default());
    }
    Ok(())
}

fn report(cx: &mut Context<'_>, chosen: &[&Section], survey: &Survey) {
    cx.meter.publish(cx.keys);
    let mut page = Page::default();
    for section in chosen {
        page.heading(section.title);
        (section.write)(&mut page, cx, survey);
    }
    cx.reply.text(page.0.as_bytes());
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn heading(&mut self, title: &str) {
        let gap = if self.0.is_empty() { "" } else { "\r\n" };
        self.0.extend([gap, "# ", title, "\r\n"]);
    }

    fn field(&mut self, name: impl Display, value: impl Display) {
        write!(self.0, "{name}:{value}\r\n").expect("a string takes any text");
    }

    /// A value that somebody else chose, which must not be able to start a line of its own.
    fn text(&mut self, name: &str, value: impl Display) {
        self.field(name, value.to_string().replace(char::is_control, " "));
    }

    /// A size, and beside it the same for people.
    fn size(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        self.field(format_args!("{name}_human"), human(bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::Page;
    use crate::testing::Rig;

    fn titles(info: &str) -> Vec<&str> {
        info.split("# ").skip(1).filter_map(|section| section.split(' ').next()).collect()
    }

    fn figure(info: &str, name: &str) -> usize {
        let value = info.split(' ').find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("{name} is not in {info}")).parse().unwrap()
    }

    #[test]
    fn sections_come_once_and_in_their_own_order() {
        let mut rig = Rig::new("");
        assert_eq!(titles(&rig.call("INFO keyspace CPU nosuch cpu")), ["CPU", "Keyspace"]);
        assert_eq!(rig.call("INFO nosuch"), "$0");
        let counts = ["INFO", "INFO default commandstats", "INFO all"].map(|command| titles(&rig.call(command)).len());
        assert_eq!(counts, [11, 12, 13]);
    }

    #[test]
    fn the_commands_just_before_it_are_counted() {
        let info = Rig::new("").call("SET a 1 EX 10\nSET b 2 EX 30\nSET c 3\nGET a\nGET x\nGET\nINFO everything");
        for line in [
            "db0:keys=3,expires=2,avg_ttl=20000",
            "keyspace_hits:1 keyspace_misses:1",
            "rdb_changes_since_last_save:3",
            "cmdstat_get:calls=2,",
            "rejected_calls=1,failed_calls=0",
            "errorstat_ERR:count=1",
            "latency_percentiles_usec_set:p50=",
        ] {
            assert!(info.contains(line), "{line} is not in {info}");
        }
    }

    #[test]
    fn calls_that_are_not_timed_are_counted() {
        let mut rig = Rig::new("");
        for _ in 0..40 {
            rig.call(
                "MULTI\nINCR a\nGET a\nEXEC\nGET a\nECHO x\nEVAL \"for i = 1, 50 do redis.call('incr', 'a') end\" 0",
            );
        }
        let info = rig.call("INFO commandstats");
        for line in ["multi:calls=40,", "exec:calls=40,", "get:calls=80,", "incr:calls=2040,", "eval:calls=40,"] {
            assert!(info.contains(line), "{line} is not in {info}");
        }
    }

    #[test]
    fn only_data_counts_towards_eviction() {
        let mut rig = Rig::new("--maxmemory 10mb");
        rig.call(&format!("SET big {}\nSET lock token NX PX 30000", "x".repeat(10_000)));
        let info = rig.call("INFO memory");
        let data = figure(&info, "used_memory") - figure(&info, "mem_not_counted_for_evict");
        assert_eq!(data as i64, rig.executor.engine.accounts.data());
        assert!((10_000..data).contains(&figure(&info, "used_memory_dataset")), "{info}");
        assert_eq!(["maxmemory_effective", "leases"].map(|name| figure(&info, name)), [10 << 20, 1]);
    }

    #[test]
    fn inside_a_transaction_it_sees_the_earlier_writes() {
        assert!(Rig::new("").call("MULTI\nSET a 1\nINFO keyspace\nEXEC").contains("db0:keys=1,"));
    }

    #[test]
    fn a_path_cannot_forge_a_field() {
        let mut page = Page::default();
        page.text("config_file", "/a\r\nrole:slave");
        assert_eq!(page.0, "config_file:/a  role:slave\r\n");
    }
}
