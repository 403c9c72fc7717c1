//! The stream commands.
//!
//! Ids are chosen here, since automatic ones come from each server's clock. An entry has been idle either for
//! moments or for hours, and a least idle time is zero or lies between the two.

mod scenes;

use super::collections::{self, count, crowd, element, in_a_transaction, read_whole, subject};
use super::{Draw, Session, attempt};
use crate::differential::session::Both;
use crate::support::{Args, ToArg, Value, args};

const ODD_IDS: &[&str] = &[
    "0",
    "0-0",
    "0-1",
    "-",
    "+",
    "",
    "x",
    "1-",
    "-1",
    "1-x",
    "1-2-3",
    "18446744073709551616",
    "1-18446744073709551615",
    "18446744073709551615-18446744073709551615",
];
const LEAST_IDLE: &[&str] = &["0", "0", "0", "0", "0", "0", "0", "0", "5000000", "5000000", "5000000", "-1", "x"];

/// A stream, and some ids that it has or once had.
struct Stream {
    key: Vec<u8>,
    known: Vec<Vec<u8>>,
}

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = subject(session, draw, "stream");
    let group = draw.pick(&["g", "g", "g", "g", "g", "other", ""]);
    let stream = Stream::look_at(session, draw, key.clone(), group);
    let command = match draw.below(80) {
        0..12 => stream.add(draw),
        12 => args!["XLEN", key],
        13..17 => {
            let (low, high) = (stream.bound(draw, "-"), stream.bound(draw, "+"));
            let range =
                if draw.one_in(2) { args!["XRANGE", key, low, high] } else { args!["XREVRANGE", key, high, low] };
            draw.extend(range, 0..=1, |draw| args!["COUNT", count(draw)])
        }
        17..20 => draw.extend(args!["XDEL", key], 1..=3, |draw| args![stream.id(draw)]),
        20 | 21 => [args!["XTRIM", key], stream.trim(draw)].concat(),
        22 => return stream.trim_roughly(session, draw),
        23 | 24 => stream.set_id(draw),
        25..28 => return stream.read(session, draw, args!["XREAD"], &["$", "+", "0", "0", ">"]),
        28..36 => {
            let start = args!["XREADGROUP", "GROUP", group, consumer(draw)];
            return stream.read(session, draw, start, &[">", ">", ">", ">", ">", ">", ">", "0", "0", "$", "+"]);
        }
        36..44 => stream.manage(draw, group),
        44 | 45 => draw.extend(args!["XACK", key, group], 1..=3, |draw| args![stream.id(draw)]),
        46..49 => stream.pending(draw, group),
        49..53 => stream.claim(draw, group),
        53..56 => {
            let claim = args!["XAUTOCLAIM", key, group, consumer(draw), draw.pick(LEAST_IDLE), stream.bound(draw, "-")];
            draw.extend(claim, 0..=2, |draw| if draw.one_in(3) { args!["JUSTID"] } else { args!["COUNT", count(draw)] })
        }
        56..60 => match draw.below(4) {
            0 => args!["XINFO", "GROUPS", key],
            1 => args!["XINFO", "CONSUMERS", key, group],
            2 => args!["XINFO", "STREAM", key],
            _ => draw.extend(args!["XINFO", "STREAM", key, "FULL"], 0..=1, |draw| args!["COUNT", count(draw)]),
        },
        60 | 61 => {
            for value in crowd(draw, &key).into_iter().take(1200) {
                let field = if draw.one_in(20) { "rare" } else { "field" };
                session.send(args!["XADD", key, format!("{}-*", draw.stream_time()), field, value]);
            }
            return;
        }
        62 => return automatic_ids(session, draw),
        63..67 => [args!["XDELEX", key], stream.listed(draw, |draw| args![policy(draw)])].concat(),
        67..71 => [args!["XACKDEL", key, group], stream.listed(draw, |draw| args![policy(draw)])].concat(),
        71..75 => {
            let options = stream.listed(draw, |draw| match draw.one_in(2) {
                true => args!["FORCE"],
                false => args!["RETRYCOUNT", draw.pick(&["0", "7", "7", "-1", "x"])],
            });
            [args!["XNACK", key, group, draw.pick(&["SILENT", "FAIL", "FATAL"])], options].concat()
        }
        75 => draw.extend(args!["XCFGSET", key], 0..=2, window_option),
        76 if !session.in_transaction() => return scenes::claims(session, draw),
        77 if !session.in_transaction() => return scenes::idempotent_adds(session, draw),
        _ => return read_whole(session, &key),
    };
    attempt(session, draw, command);
}

fn consumer(draw: &mut Draw) -> &'static str {
    draw.pick(&["ann", "ann", "bob", "bob", "7", ""])
}

fn policy(draw: &mut Draw) -> &'static str {
    draw.pick(&["KEEPREF", "DELREF", "ACKED", "ACKED"])
}

fn window_option(draw: &mut Draw) -> Args {
    match draw.one_in(3) {
        true => args!["IDMP-DURATION", draw.pick(&["100", "1000", "86400", "86401", "0", "x"])],
        false => args!["IDMP-MAXSIZE", draw.pick(&["1", "2", "3", "100", "10000", "10001", "0", "x"])],
    }
}

impl Stream {
    fn look_at(session: &mut Session, draw: &mut Draw, key: Vec<u8>, group: &str) -> Self {
        let mut known = Vec::new();
        // Most commands need a group with pending entries to get past their first check.
        if draw.one_in(2) {
            session.send(args!["XADD", key, format!("{}-*", draw.stream_time()), "field", element(draw)]);
            session.send(args!["XGROUP", "CREATE", key, group, 0]);
            session.send(args!["XREADGROUP", "GROUP", group, consumer(draw), "COUNT", 1, "STREAMS", key, ">"]);
        }
        if !session.in_transaction() {
            let from = draw.past_stream_time();
            let queries = [
                args!["XRANGE", key, if draw.one_in(2) { 0 } else { from }, "+", "COUNT", 3],
                args!["XREVRANGE", key, "+", "-", "COUNT", 2],
                args!["XPENDING", key, group, "-", "+", 4],
            ];
            for query in queries {
                if let Value::Array(rows) = session.ask(query).redis {
                    known.extend(rows.iter().map(|row| row.items()[0].bytes().to_vec()));
                }
            }
        }
        Self { key, known }
    }

    fn id(&self, draw: &mut Draw) -> Vec<u8> {
        match draw.below(20) {
            0 => draw.pick(ODD_IDS).into(),
            1 | 2 => draw.past_stream_time().to_arg(),
            5.. if !self.known.is_empty() => self.known[draw.below(self.known.len())].clone(),
            _ => format!("{}-{}", draw.past_stream_time(), draw.below(3)).into(),
        }
    }

    /// `IDS` with its count and ids, among some options.
    fn listed(&self, draw: &mut Draw, option: fn(&mut Draw) -> Args) -> Args {
        let ids = draw.extend(Vec::new(), 1..=3, |draw| args![self.id(draw)]);
        let count = if draw.one_in(15) { draw.pick(&["0", "2", "-1", "x"]).to_arg() } else { ids.len().to_arg() };
        let (before, after) = (draw.extend(Vec::new(), 0..=1, option), usize::from(draw.one_in(4)));
        draw.extend([before, args!["IDS", count], ids].concat(), after..=after, option)
    }

    fn bound(&self, draw: &mut Draw, open_end: &str) -> Vec<u8> {
        match draw.below(5) {
            0 | 1 => open_end.into(),
            2 => [b"(".to_vec(), self.id(draw)].concat(),
            _ => self.id(draw),
        }
    }

    fn add(&self, draw: &mut Draw) -> Args {
        let mut command = args!["XADD", self.key];
        if draw.one_in(8) {
            command.push("NOMKSTREAM".into());
        }
        if draw.one_in(8) {
            command.extend(self.trim(draw));
        }
        command.push(match draw.below(12) {
            0 => self.id(draw),
            1 => draw.stream_time().to_arg(),
            2..5 => format!("{}-{}", draw.stream_time(), draw.pick(&[1, 1, 5, 5, 300, 300, 1 << 40, u64::MAX])).into(),
            _ => format!("{}-*", draw.stream_time()).into(),
        });
        let same_fields = draw.one_in(2);
        draw.extend(command, 1..=3, |draw| {
            args![if same_fields { "field".into() } else { element(draw) }, element(draw)]
        })
    }

    fn threshold(&self, draw: &mut Draw) -> (&'static str, Vec<u8>) {
        if draw.one_in(2) { ("MAXLEN", count(draw)) } else { ("MINID", self.id(draw)) }
    }

    /// An exact trim, or one that is refused.
    fn trim(&self, draw: &mut Draw) -> Args {
        let (strategy, threshold) = self.threshold(draw);
        match draw.below(16) {
            0 => args![strategy, threshold, "LIMIT", count(draw)],
            // The fault comes first, so that the command is refused even if it is cut short.
            1 => args!["LIMIT", draw.pick(&["-1", "x"]), strategy, "~", threshold],
            2 => args!["MAXLEN", 5, "MINID", 5],
            3..6 => args![strategy, "=", threshold],
            6..9 => args![strategy, threshold, policy(draw)],
            9..12 => args![policy(draw), strategy, threshold],
            _ => args![strategy, threshold],
        }
    }

    /// `~` may remove less than an exact trim, and never more. An exact one follows, and must remove just the rest.
    fn trim_roughly(&self, session: &mut Session, draw: &mut Draw) {
        if session.in_transaction() {
            return;
        }
        let (strategy, threshold) = self.threshold(draw);
        let limit = draw.pick(&[None, None, Some(0), Some(1), Some(150)]);
        let mut trim = args![strategy, "~", threshold];
        trim.extend(limit.into_iter().flat_map(|limit| args!["LIMIT", limit]));
        let exact = args!["XTRIM", self.key, strategy, threshold];
        if draw.one_in(2) {
            let entry = args![format!("{}-*", draw.stream_time()), "field", "value"];
            session.send([args!["XADD", self.key], trim, entry].concat());
            session.ask_apart(exact);
        } else {
            let (rough, rest) =
                (session.ask_apart([args!["XTRIM", self.key], trim].concat()), session.ask_apart(exact));
            let total = |rough: &Value, rest: &Value| match (rough, rest) {
                (Value::Int(rough), Value::Int(rest)) => Value::Int(rough + rest),
                _ => rough.clone(),
            };
            let totals =
                Both { redis: total(&rough.redis, &rest.redis), plimsoll: total(&rough.plimsoll, &rest.plimsoll) };
            session.require_equal("what a rough trim and an exact one remove together", &totals);
            if matches!((rough.plimsoll, limit), (Value::Int(removed), Some(limit @ 1..)) if removed > limit) {
                session.fail("Plimsoll trimmed more than the LIMIT");
            }
        }
        session.send(args!["XINFO", "STREAM", self.key]);
    }

    fn set_id(&self, draw: &mut Draw) -> Args {
        let id = if draw.one_in(2) { self.id(draw) } else { format!("{}-9", draw.stream_time()).into() };
        draw.extend(args!["XSETID", self.key, id], 0..=2, |draw| match draw.below(2) {
            0 => args!["ENTRIESADDED", draw.pick(&["0", "3", "50", "5000", "-1", "x"])],
            _ => args!["MAXDELETEDID", self.id(draw)],
        })
    }

    fn read(&self, session: &mut Session, draw: &mut Draw, start: Args, special_ids: &[&str]) {
        let may_skip_acks = start.len() > 1 || draw.one_in(10);
        let mut command = draw.extend(start, 0..=2, |draw| match draw.below(5) {
            0 if may_skip_acks => args!["NOACK"],
            _ => args!["COUNT", count(draw)],
        });
        // Redis notices a timeout late, so few of these are left to wait.
        let in_transaction = draw.one_in(8);
        if in_transaction {
            command.extend(args!["BLOCK", draw.pick(&["0", "0", "1000", "-1", "0.5", "9223372036854775807"])]);
        } else if draw.one_in(50) {
            command.extend(args!["BLOCK", 2]);
        }
        let others = draw.pick(&[0, 0, 0, 2]);
        let keys = draw.extend(args![self.key], 0..=others, |draw| args![collections::key(draw, "stream")]);
        let ids = draw.extend(Vec::new(), keys.len()..=keys.len(), |draw| match draw.below(4) {
            0 => args![self.id(draw)],
            _ => args![draw.pick(special_ids)],
        });
        let command = [command, args!["STREAMS"], keys, ids].concat();
        if in_transaction { in_a_transaction(session, draw, command) } else { attempt(session, draw, command) }
    }

    fn manage(&self, draw: &mut Draw, group: &str) -> Args {
        let name = draw.pick(&["CREATE", "CREATE", "SETID", "SETID", "CREATECONSUMER", "DELCONSUMER", "DESTROY"]);
        let mut command = args!["XGROUP", name, self.key, group];
        match name {
            "DESTROY" => return command,
            "CREATE" | "SETID" => {
                command.push(if draw.one_in(2) { self.id(draw) } else { draw.pick(&["$", "0"]).into() })
            }
            _ => return [command, args![consumer(draw)]].concat(),
        }
        draw.extend(command, 0..=2, |draw| match draw.one_in(if name == "CREATE" { 2 } else { 10 }) {
            true => args!["MKSTREAM"],
            false => args!["ENTRIESREAD", draw.pick(&["0", "1", "3", "5000", "-1", "-2", "x"])],
        })
    }

    fn pending(&self, draw: &mut Draw, group: &str) -> Args {
        let mut command = args!["XPENDING", self.key, group];
        if draw.one_in(3) {
            return command;
        }
        if draw.one_in(3) {
            command.extend(args!["IDLE", draw.pick(LEAST_IDLE)]);
        }
        command.extend(args![self.bound(draw, "-"), self.bound(draw, "+"), count(draw)]);
        draw.extend(command, 0..=1, |draw| args![consumer(draw)])
    }

    fn claim(&self, draw: &mut Draw, group: &str) -> Args {
        let claim = args!["XCLAIM", self.key, group, consumer(draw), draw.pick(LEAST_IDLE)];
        let claim = draw.extend(claim, 1..=3, |draw| args![self.id(draw)]);
        draw.extend(claim, 0..=3, |draw| match draw.below(7) {
            0 => args!["IDLE", draw.pick(&["0", "10000000", "10000000", "-5", "x"])],
            1 => args!["TIME", draw.pick(&["1000000000000", "7000000000000", "-1", "x"])],
            2 => args!["RETRYCOUNT", draw.pick(&["0", "7", "-1", "x"])],
            3 => args!["LASTID", self.id(draw)],
            _ => args![draw.pick(&["FORCE", "JUSTID"])],
        })
    }
}

/// Automatic ids follow the clock and rise. Behind an id from the future they are the same everywhere.
fn automatic_ids(session: &mut Session, draw: &mut Draw) {
    if session.in_transaction() {
        return;
    }
    let add = args!["XADD", "automatic", "*", "field", "value"];
    let ids = [(); 3].map(|()| {
        let id = session.ask(add.clone()).plimsoll;
        id.text().split('-').map(|part| part.parse().expect("an id is two numbers")).collect::<Vec<u64>>()
    });
    if !ids.is_sorted_by(|earlier, later| earlier < later) {
        session.fail(&format!("Plimsoll's automatic ids do not rise: {ids:?}"));
    }
    let last = format!("{}-{}", draw.pick(&[7_000_000_000_000, u64::MAX]), draw.pick(&[0, u64::MAX - 1, u64::MAX]));
    for command in [args!["XSETID", "automatic", last], add.clone(), add, args!["XLEN", "automatic"]] {
        session.send(command);
    }
    session.send(args!["DEL", "automatic"]);
}
