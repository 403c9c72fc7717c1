//! `MEMORY DOCTOR`: gathering the evidence for the checks in [`insight::doctor`].

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use insight::census::{Key, Tally, Wave};
use insight::doctor::{
    Change, Client, Drift, Evidence, Finding, Load, Memory, Prefix, RECENT_MILLIS, Rule, Spell, diagnose,
};
use resp::Args;
use store::{Measure, Value};

use super::report::{Report, report};
use crate::command::{Command, Scope, TABLE, tips};
use crate::context::{Context, Job, Step};
use crate::diagnostics::{Caller, Census, Cost, Incident, Kind, Largest, Viewer};
use crate::errand::Errand;
use crate::error::Outcome;
use crate::stats::Counter;

pub(super) const COMMAND: Command = Command::new("memory|doctor", 2, doctor)
    .tips(tips::REPORT_OF_EACH_SHARD)
    .scope(Scope::Roaming)
    .docs("", "Lists what is wrong with memory, with the evidence and the commands that mend it.");

const PREFIXES: usize = 64;
/// Of keys and of clients.
const LARGEST: usize = 16;

fn doctor(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.keys.report_vitals(cx.meter);
    let (viewer, mut incidents) = (Viewer::of(cx), cx.engine.diagnostics.record.lock().incidents.all());
    // Trouble under a lower limit has been answered.
    let is_answered = |it: &Incident| it.kind == Kind::RefusedWrites && it.peaks.limit < cx.keys.limits.data as usize;
    incidents.retain(|incident| cx.keys.now.since(incident.latest) <= RECENT_MILLIS && !is_answered(incident));
    let stage = Stage::Census(Box::new(Census::new(cx.keys, viewer.clone())));
    cx.defer(Examination { evidence: Box::default(), viewer, incidents, stage, rules: BTreeSet::new() });
    Ok(())
}

enum Stage {
    Census(Box<Census>),
    Largest(Largest),
    /// These two take the keys, and then all names, one at a time.
    Documents(usize),
    Rules(usize),
    Incidents,
    Drift(Errand<config::Drift>),
    Verdict,
}

struct Examination {
    evidence: Box<Evidence>,
    viewer: Viewer,
    /// Those that have yet to be taken in, the newest first.
    incidents: Vec<Incident>,
    stage: Stage,
    /// The patterns of the rules that bear on any name in the evidence.
    rules: BTreeSet<Vec<u8>>,
}

impl Job for Examination {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let evidence = &mut *self.evidence;
        self.stage = match &mut self.stage {
            Stage::Census(census) => match census.step(cx.keys) {
                Step::Done => {
                    take_census(evidence, census, cx);
                    Stage::Largest(Largest::new(Measure::Bytes, LARGEST, self.viewer.clone()))
                }
                step => return step,
            },
            Stage::Largest(largest) => match largest.step(cx.keys) {
                Step::Done => {
                    evidence.big_keys.extend(largest.found.iter().map(|it| Key {
                        name: it.name.to_vec(),
                        db: it.db.into(),
                        kind: it.kind,
                        bytes: it.size as u64,
                        ..Key::default()
                    }));
                    Stage::Documents(0)
                }
                step => return step,
            },
            &mut Stage::Documents(number) => match evidence.big_keys.get_mut(number).map(|key| look_at(key, cx)) {
                Some(Some(())) => Stage::Documents(number + 1),
                Some(None) => return Step::Blocked,
                None => Stage::Rules(0),
            },
            &mut Stage::Rules(number) => {
                self.find_rules(number, cx).map_or(Stage::Incidents, |()| Stage::Rules(number + 1))
            }
            Stage::Incidents => match self.incidents.pop() {
                Some(incident) => {
                    take_incident(evidence, &incident, &self.viewer);
                    Stage::Incidents
                }
                None if may_call(cx, "config|diff") => Stage::Drift(Errand::drift()),
                None => Stage::Verdict,
            },
            Stage::Drift(errand) => {
                let Some(outcome) = errand.poll(cx) else { return Step::Blocked };
                evidence.drift = Drift { has_file: cx.keys.settings.file.is_some(), ..drift(outcome) };
                Stage::Verdict
            }
            Stage::Verdict => {
                self.take_present(cx);
                report! { "findings" => diagnose(&self.evidence).iter().map(finding).collect::<Report>() }
                    .write(cx.reply);
                return Step::Done;
            }
        };
        Step::More
    }

    fn memory(&self) -> usize {
        match &self.stage {
            Stage::Census(census) => census.memory(),
            Stage::Largest(largest) => largest.memory(),
            _ => self.evidence.big_keys.iter().map(|key| size_of::<Key>() + key.name.len()).sum(),
        }
    }
}

fn may_call(cx: &Context<'_>, command: &str) -> bool {
    let command = TABLE.find(command.as_bytes()).expect("it is declared");
    cx.session.identity.restricted_user().is_none_or(|user| user.may_call(command))
}

fn take_census(evidence: &mut Evidence, Census { findings, viewer, .. }: &Census, cx: &Context<'_>) {
    let (prefixes, _, is_estimate) = cx.engine.diagnostics.record.lock().prefixes.report(findings, viewer, PREFIXES);
    for prefix in prefixes {
        let it = prefix.figures;
        let [keys, bytes, keys_without_ttl, bytes_without_ttl, evictions] =
            [it.keys, it.bytes, it.keys_without_ttl, it.bytes_without_ttl, it.evictions].map(|sum| sum.round() as u64);
        (evidence.keys, evidence.keys_with_ttl) =
            (evidence.keys + keys, evidence.keys_with_ttl + keys.saturating_sub(keys_without_ttl));
        evidence.prefixes.push(Prefix {
            pattern: prefix.pattern.into(),
            tally: Tally { keys, bytes, keys_without_ttl, bytes_without_ttl },
            evictions: Some(evictions),
            growth_per_second: prefix.growth.map_or(0.0, |(_, rate)| rate),
        });
    }
    evidence.are_prefixes_estimated = is_estimate;
    evidence.waves.extend(findings.expiries.waves(&findings.patterns).into_iter().map(|it| Wave {
        began: it.began.0,
        ended: it.ended.0,
        keys: it.keys as u64,
        bytes: it.bytes as u64,
        pattern: Some(it.pattern.into()),
    }));
}

/// Finds out whether a key is a document that is stored as it was written. `None` means that its shard is busy.
fn look_at(key: &mut Key, cx: &mut Context<'_>) -> Option<()> {
    let name = cx.engine.hasher.key(&key.name);
    key.is_document = cx.keys.visit(name.hash.shard(cx.keys.shard_count()), |shard, _| {
        let value = shard.store().find(key.db as store::Db, name).map(|found| shard.store().entry(found).value());
        matches!(value, Some(Value::String(text)) if Key::begins_a_document(&text))
    })?;
    Some(())
}

/// With the caller's details if the viewer may list clients.
fn client(caller: &Caller, bytes: u64, viewer: &Viewer) -> Client {
    let bare = Client { id: caller.id, bytes, ..Client::default() };
    let Some(Caller { address, name, user, .. }) = viewer.client(caller) else { return bare };
    Client { address: Some(address.to_string()), name: name.to_vec(), user: user.to_vec(), ..bare }
}

/// The culprits that are kept are those of the longest stall, and of the latest spell of any other kind.
fn take_incident(evidence: &mut Evidence, incident: &Incident, viewer: &Viewer) {
    let (recent, peak) = (&mut evidence.recent, &mut evidence.memory.clients_peak);
    let (spell, count) = match incident.kind {
        Kind::Eviction => (&mut recent.evictions, incident.count),
        Kind::RefusedWrites => (&mut recent.refused_writes, incident.count),
        Kind::PausedClients => (&mut recent.paused_clients, incident.count),
        Kind::ClosedClients => (&mut recent.closed_clients, incident.count),
        Kind::Stall => {
            let Some(longer) = incident.longest_stall_millis.checked_sub(recent.queueing.count) else { return };
            (&mut recent.queueing, longer)
        }
    };
    if matches!(incident.kind, Kind::PausedClients | Kind::ClosedClients) {
        *peak = (*peak).max(incident.peaks.clients as u64);
    }
    let (blame, is_of_writes) = (incident.blame(), matches!(incident.kind, Kind::Eviction | Kind::RefusedWrites));
    let load = |(name, cost): &(&str, Cost)| Load {
        command: (*name).into(),
        calls: cost.calls as u64,
        micros: cost.micros as u64,
    };
    let written = blame.patterns.iter().filter(|(pattern, _)| is_of_writes && viewer.sees_pattern(pattern));
    *spell = Spell {
        count: spell.count + count,
        seconds: spell.seconds + incident.latest.since(incident.began) as f64 / 1000.0,
        clients: blame.clients.iter().map(|(caller, cost)| client(caller, cost.held_bytes as u64, viewer)).collect(),
        commands: blame.commands.iter().map(load).collect(),
        written: written.map(|(pattern, cost)| (pattern.to_vec(), cost.request_bytes as u64)).collect(),
    };
}

fn drift(outcome: Outcome<config::Drift>) -> Drift {
    let Ok(config::Drift { settings, rules }) = outcome else { return Drift { is_broken: true, ..Drift::default() } };
    let change =
        |config::Change { name, running, restart, is_overridden }| Change { name, running, restart, is_overridden };
    Drift { changes: settings.into_iter().chain(rules).map(change).collect(), ..Drift::default() }
}

impl Examination {
    /// Notes the rules for one of the names in the evidence, so that the checks need not try a thousand patterns on
    /// each. `None` means that there are no more names.
    fn find_rules(&mut self, number: usize, cx: &mut Context<'_>) -> Option<()> {
        let Evidence { prefixes, big_keys, waves, .. } = &*self.evidence;
        let patterns = prefixes.iter().map(|it| &it.pattern).chain(waves.iter().flat_map(|it| &it.pattern));
        let name = patterns.chain(big_keys.iter().map(|it| &it.name)).nth(number)?;
        let (rules, terms) = cx.keys.books.matcher.judge(name);
        self.rules.extend(terms.rules.iter().map(|&number| rules.rule(number).declared.pattern.clone()));
        self.rules.insert(name.clone());
        Some(())
    }

    /// All that can be read at once.
    fn take_present(&mut self, cx: &mut Context<'_>) {
        let (evidence, viewer, outlook) = (&mut *self.evidence, &self.viewer, cx.keys.outlook());
        let (engine, keys, usage) = (cx.engine, &*cx.keys, cx.keys.usage());
        let is_share_full = usage.brief_leases + usage.long_leases >= keys.limits.leases / 10 * 9;
        evidence.memory = Memory {
            maxmemory: keys.settings.maxmemory,
            limit: outlook.limit as u64,
            counted: outlook.data as u64,
            resident: engine.host.resident() as u64,
            bound: engine.machine.process_bound,
            waste: keys.slack().max(0) as u64,
            clients: engine.client_memory() as u64,
            clients_limit: keys.limits.clients as u64,
            clients_ceiling: keys.limits.spare as u64,
            leases_overflow: is_share_full && engine.stats.counters()[Counter::RefusedLeases] > 0,
            ..evidence.memory
        };
        (evidence.now, evidence.is_replica) = (keys.now.0, engine.replication.is_replica());
        evidence.policy = keys.settings.maxmemory_policy.name().into();
        evidence.seconds_until_full = outlook.seconds_until_full.map(|seconds| seconds as u64);

        let mut clients = engine.clients.all();
        clients.retain(|client| client.tie().is_none());
        clients.sort_by_cached_key(|client| Reverse(client.memory()));
        evidence.clients =
            clients.iter().take(LARGEST).map(|it| client(&Caller::of(it), it.memory() as u64, viewer)).collect();

        for rule in &engine.rules().all {
            let (pattern, has_refused) = (&rule.declared.pattern, rule.counters.refusals.load(Relaxed) > 0);
            let is_full = |&quota: &i64| has_refused && rule.usage.0.fixed.load(Relaxed) >= quota / 20 * 19;
            let full_quota =
                rule.quota.filter(|quota| is_full(quota) && viewer.sees_pattern(pattern)).map(|it| it as u64);
            if full_quota.is_some() || self.rules.contains(pattern) {
                evidence.rules.push(Rule { pattern: pattern.clone(), options: rule.declared.options(), full_quota });
            }
        }
    }
}

fn finding(finding: &Finding) -> Report {
    let lines = |lines: &[String]| lines.iter().map(|line| line.as_str().into()).collect::<Report>();
    report! {
        "severity" => finding.severity.name(),
        "id" => &*finding.id,
        "summary" => &*finding.summary,
        "evidence" => lines(&finding.evidence),
        "remedy" => lines(&finding.remedy),
        "estimated" => finding.estimated,
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    const HEALTHY: &str = "*1 *2 $8 findings *0";

    /// In a transaction it does not wait for a thread to read the configuration.
    fn examine(rig: &mut Rig, token: usize) -> String {
        rig.call_on(token, "MULTI\nMEMORY DOCTOR\nEXEC").strip_prefix("+OK +QUEUED ").unwrap().into()
    }

    fn overfill(rig: &mut Rig, prefix: &str, value: &str) {
        let sets: String = (0..3000).map(|number| format!("SET {prefix}:{number} {}\n", value.repeat(100))).collect();
        assert!(rig.call(&sets).contains("-OOM"));
    }

    #[test]
    fn trouble_is_reported_while_it_is_recent_and_then_forgotten() {
        let mut rig = Rig::new("--maxmemory 2mb");
        assert_eq!(examine(&mut rig, 0), HEALTHY);
        overfill(&mut rig, "report", "0123456789");
        assert!(examine(&mut rig, 0).contains("critical $2 id $15 refusing-writes"));
        rig.call("FLUSHALL");
        rig.idle(10_000);
        assert!(examine(&mut rig, 0).contains("warning $2 id $15 refusing-writes"));
        rig.advance(300_000);
        assert_eq!(examine(&mut rig, 0), HEALTHY);
    }

    #[test]
    fn a_user_is_shown_no_value_and_only_the_keys_clients_and_settings_that_it_may_see() {
        let mut rig = Rig::new("--maxmemory 2mb");
        rig.call("CLIENT SETNAME writer\nCONFIG SET timeout 77\nACL SETUSER u on nopass ~own:* +@all -@admin");
        rig.fill("MSET", 0..300, |number| format!("own:{number} {}", "secretword".repeat(100)));
        rig.call("SETRANGE hidden-blob 1100000 secretword");
        overfill(&mut rig, "hidden", "secretword");
        rig.call_on(1, "AUTH u x");
        let (whole, own) = (examine(&mut rig, 0), examine(&mut rig, 1));
        for hidden in ["hidden:*", "hidden-blob", "writer", "timeout"] {
            assert!(whole.contains(hidden) && !own.contains(hidden), "{hidden}\n{whole}\n{own}");
        }
        assert!(own.contains("own:*") && !whole.contains("secretword"), "{own}");
    }

    #[test]
    fn others_are_served_meanwhile() {
        let (mut rig, mut turns) = (Rig::new(""), 0);
        rig.fill("MSET", 0..30_000, |number| format!("key:{number} v"));
        rig.call("ACL SETUSER default -config|diff");
        let reply = rig.call_while("MEMORY DOCTOR", |rig| turns += usize::from(rig.call("PING") == "+PONG"));
        assert!(reply == HEALTHY[3..] && turns > 2, "{reply} after {turns} turns");
    }
}
