//! Commands about the connection itself, and commands that do not exist.

use super::{Draw, Session, attempt};
use crate::support::{Args, args, words};

const NAMES: &[&str] = &["app", "worker-7", "", "two words", "new\nline", "é"];

pub fn step(session: &mut Session, draw: &mut Draw) {
    let command = match draw.below(16) {
        0 | 1 => draw.extend(args!["PING"], 0..=1, |draw| args![draw.value()]),
        2 => args!["ECHO", draw.value()],
        3 | 4 => args!["CLIENT", "SETNAME", draw.pick(NAMES)],
        5..8 => args!["CLIENT", draw.pick(&["GETNAME", "GETNAME", "ID"])],
        8 => args!["CLIENT", "SETINFO", draw.pick(&["LIB-NAME", "LIB-VER", "COLOUR"]), draw.pick(NAMES)],
        9 | 10 => {
            let unknown = args![draw.pick(&["NOSUCH", "", "GE", "GETT", "get\r\n", &"LONG".repeat(40)])];
            draw.extend(unknown, 0..=3, |draw| args![draw.key()])
        }
        // Redis 8.8 loses a WRONGPASS error when other replies are waiting to be sent. So credentials are never tried
        // in a transaction, and always come first in a pipeline, since asking this flushes the last one.
        _ if session.in_transaction() => return reset(session),
        11 => return session.send(draw.extend(args!["AUTH"], 0..=3, |draw| args![draw.pick(&["default", "secret"])])),
        12 => return reset(session),
        13 | 14 => {
            let command = hello(draw);
            session.send(draw.garble(command));
            return session.restore_protocol();
        }
        _ => return log_in(session, draw),
    };
    attempt(session, draw, command);
}

fn reset(session: &mut Session) {
    session.send(args!["RESET"]);
    session.restore_protocol();
}

fn hello(draw: &mut Draw) -> Args {
    if draw.one_in(6) {
        return args!["HELLO"];
    }
    let hello = args!["HELLO", draw.pick(&["2", "3", "2", "3", "1", "4", "x"])];
    draw.extend(hello, 0..=2, |draw| match draw.below(2) {
        0 => args!["SETNAME", draw.pick(NAMES)],
        _ => args!["AUTH", draw.pick(&["default", "default", "nobody"]), "secret"],
    })
}

/// Sets a password, becomes a stranger, tries things, and takes the password away again.
fn log_in(session: &mut Session, draw: &mut Draw) {
    session.send(words("CONFIG SET requirepass secret"));
    session.ask(words("RESET"));
    for _ in 0..draw.below(6) {
        session.ask(words(draw.pick(&[
            "GET k1",
            "GET",
            "PING",
            "NOSUCH a",
            "EXEC",
            "RESET",
            "HELLO 3",
            "HELLO 3 AUTH default wrong",
            "HELLO 3 AUTH default secret",
            "AUTH wrong",
            "AUTH nobody secret",
            "AUTH default secret",
        ])));
    }
    // A server may parse ahead, and a stranger may send only small commands. So nothing is pipelined behind these.
    session.ask(words("AUTH secret"));
    session.ask(args!["CONFIG", "SET", "requirepass", ""]);
    session.restore_protocol();
}
