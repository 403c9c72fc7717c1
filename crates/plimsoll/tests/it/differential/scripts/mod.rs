//! Scripts and functions. The text files beside this hold a script to a line, in which `⏎` is a line break.

mod commands;
mod patterns;

use super::draw::Draw;
use super::session::{Both, Session};
use crate::support::{Args, args, words};

const SEED: u64 = 1;

fn in_both_protocols(scene: impl Fn(&mut Session)) {
    for protocol in [2, 3] {
        let mut session = Session::start(SEED, protocol, 2);
        scene(&mut session);
        session.flush();
    }
}

fn scripts(corpus: &str) -> impl Iterator<Item = String> {
    corpus.lines().filter(|line| !line.is_empty() && !line.starts_with("--")).map(|line| line.replace('⏎', "\n"))
}

fn send_lines(session: &mut Session, lines: &str) {
    lines.split(';').for_each(|line| session.send(words(line)));
}

#[test]
fn the_language_and_its_libraries_agree() {
    let mut session = Session::start(SEED, 2, 1);
    for script in scripts(include_str!("language.txt")).chain(scripts(include_str!("libraries.txt"))) {
        session.ask(args!["EVAL", script, 0]);
    }
}

#[test]
fn values_and_errors_convert_alike_in_each_protocol() {
    in_both_protocols(|session| {
        send_lines(session, "SET string 5; HSET hash f v; SADD set m; ZADD zset 1.5 m; RPUSH list a b");
        for script in scripts(include_str!("conversions.txt")) {
            for inner in [2, 3] {
                session.ask(args!["EVAL", format!("redis.setresp({inner}) {script}"), 1, "string", "a", ""]);
            }
        }
    });
}

#[test]
fn random_data_commands_agree_inside_scripts() {
    const COMMANDS: &str = "GET s; SET s v; APPEND s v; INCRBY s n; INCRBYFLOAT s f; MGET s s; GETRANGE s i i; DEL s; \
        TYPE h; HSET h v v; HMGET h v v; HINCRBY h v n; RPUSH l v v; LRANGE l i i; LPOP l; LPOP l i; BLPOP l f; \
        SADD t v; SMISMEMBER t v v; ZADD z f v; ZRANGE z i i; ZRANK z v; ZCOUNT z f f; ZPOPMIN z i; LLEN z";
    let forms: Vec<Args> = COMMANDS.split(';').map(words).collect();
    in_both_protocols(|session| {
        let mut draw = Draw::new(SEED);
        for _ in 0..2000 {
            let (inner, call) = (draw.pick(&[2, 3]), draw.pick(&["call", "pcall"]));
            let script = format!("redis.setresp({inner}) return redis.{call}(unpack(ARGV))");
            let command = forms[draw.below(forms.len())].iter().map(|word| match &word[..] {
                b"v" => draw.text(b"ab1", 0..=2),
                b"n" => draw.integer(),
                b"i" => draw.index(),
                b"f" => draw.pick(&["1", "2.5", "-3", "1e3", "inf", "x"]).into(),
                _ => word.clone(),
            });
            session.ask(args!["EVAL", script, 0].into_iter().chain(command).collect());
        }
    });
}
