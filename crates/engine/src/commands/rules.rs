//! `KEYRULE`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use config::KeyRule;
use resp::{Args, Reply};

use super::introspect::{help_for, reply_help};
use crate::command::{Command, Flags, flags, tips};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::rules::{Count, Rules};

pub(super) const COMMANDS: &[Command] =
    &[Command::container("keyrule", SUBCOMMANDS).docs("", "Manages the rules for keys that match a pattern.")];

/// They wait for all keys to be counted, which a transaction cannot.
const WAITS: Flags = flags!(Flags: ADMIN NOSCRIPT STALE NO_MULTI);

const SUBCOMMANDS: &[Command] = &[
    Command::new("keyrule|set", -4, set).flags(WAITS).tips(tips::ON_ALL_NODES).docs(
        "pattern [PROTECT] [QUOTA size] [DEFAULT-TTL seconds] [MAX-TTL seconds] [TTL-JITTER percent] [MAX-SIZE bytes] \
         [MAX-ELEMENTS count] [COMPRESS]",
        "Makes the rule for a pattern, in place of any that it had.",
    ),
    Command::new("keyrule|del", 3, del).flags(WAITS).tips(tips::ON_ALL_NODES).docs("pattern", "Removes a rule."),
    Command::new("keyrule|list", 2, list)
        .flags(WAITS)
        .tips(tips::VARYING)
        .docs("", "Gives the rules, the most specific first, each with its keys, bytes, evictions and refusals."),
    Command::new("keyrule|explain", 3, explain)
        .flags(Flags::OPERATOR)
        .docs("key", "Gives each option that applies to a name, with its value and the rule that it comes from."),
    help_for("keyrule|help", |cx, _| reply_help(cx, "keyrule")),
];

/// Returns whether the pattern had a rule.
fn replace(cx: &mut Context<'_>, pattern: &[u8], rule: Option<&KeyRule>) -> Outcome<bool> {
    let mut had_rule = false;
    cx.engine.change_settings(|old| {
        had_rule = cx.engine.rules().find(pattern).is_some();
        Ok(old.with_key_rule(pattern, rule))
    })?;
    cx.keys.refresh_settings();
    Ok(had_rule)
}

fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let rule = KeyRule::parse(&args.skip(2).iter().collect::<Vec<_>>()).map_err(Error::other)?;
    replace(cx, &args[2], Some(&rule))?;
    cx.defer(Adoption { version: cx.keys.settings_version, removed: None });
    Ok(())
}

fn del(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let removed = Some(replace(cx, &args[2], None)?);
    cx.defer(Adoption { version: cx.keys.settings_version, removed });
    Ok(())
}

/// It replies once every worker goes by the new rules, and the keys that were there have been counted.
struct Adoption {
    version: u64,
    removed: Option<bool>,
}

impl Job for Adoption {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        cx.keys.confirm_settings();
        match (cx.keys.count_keys(), self.removed) {
            (Step::Done, _) if !cx.engine.has_settled(self.version) => return Step::Blocked,
            (Step::Done, Some(removed)) => cx.reply.count(removed.into()),
            (Step::Done, None) => cx.reply.ok(),
            (step, _) => return step,
        }
        Step::Done
    }
}

fn list(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.defer(Listing { rules: Arc::default(), sums: Vec::new(), next_shard: 0 });
    Ok(())
}

struct Listing {
    rules: Arc<Rules>,
    /// By rule: its keys, and the bytes that count against its quota.
    sums: Vec<(Count, i64)>,
    next_shard: usize,
}

impl Job for Listing {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if self.next_shard == 0 {
            let step = cx.keys.count_keys();
            if step != Step::Done {
                return step;
            }
            self.rules = cx.keys.books.matcher.rules.clone();
            self.sums = vec![Default::default(); self.rules.all.len()];
        }
        if self.next_shard == cx.keys.shard_count() || self.sums.is_empty() {
            self.reply(cx.reply);
            return Step::Done;
        }
        let added = cx.keys.visit(self.next_shard, |shard, _| {
            let ledger = shard.ledger().filter(|it| it.is_complete() && it.rules.version == self.rules.version)?;
            for (number, (count, used)) in self.sums.iter_mut().enumerate() {
                let (more, more_used) = ledger.of_rule(number);
                *count += more;
                *used += more_used;
            }
            Some(())
        });
        let Some(added) = added else { return Step::Blocked };
        self.next_shard = added.map_or(0, |()| self.next_shard + 1);
        Step::More
    }
}

impl Listing {
    fn reply(&self, reply: &mut Reply) {
        reply.array(self.sums.len());
        for (rule, &(count, used)) in self.rules.all.iter().zip(&self.sums) {
            let (options, counters) = (rule.declared.options(), &rule.counters);
            let mut figures = vec![
                ("keys", count.keys),
                ("bytes", count.bytes),
                ("evictions", counters.evictions.load(Relaxed) as i64),
                ("refusals", counters.refusals.load(Relaxed) as i64),
            ];
            figures.extend(rule.quota.into_iter().flat_map(|quota| [("quota-bytes", quota), ("quota-used", used)]));
            reply.map(1 + options.len() + figures.len());
            [b"pattern", &rule.declared.pattern[..]].iter().for_each(|word| reply.bulk(word));
            options.iter().flat_map(|(option, value)| [*option, value]).for_each(|word| reply.bulk(word.as_bytes()));
            for (name, figure) in figures {
                reply.bulk(name.as_bytes());
                reply.integer(figure);
            }
        }
    }
}

fn explain(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (rules, terms) = cx.keys.books.matcher.judge(&args[2]);
    let mut winners = Vec::<(&str, String, &[u8])>::new();
    for rule in terms.rules.iter().map(|&number| &rules.rule(number).declared) {
        for (option, value) in rule.options() {
            if winners.iter().all(|(other, ..)| *other != option) {
                winners.push((option, value, &rule.pattern));
            }
        }
    }
    cx.reply.map(winners.len());
    for (option, value, pattern) in winners {
        cx.reply.bulk(option.as_bytes());
        cx.reply.map(2);
        [b"value", value.as_bytes(), b"rule", pattern].iter().for_each(|word| cx.reply.bulk(word));
    }
    Ok(())
}
