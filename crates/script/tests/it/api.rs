//! The `redis` table, and values on their way in and out.

use plimsoll_script::{Flags, Level, shebang_flags};
use resp::Protocol;

use crate::host::Host;

#[test]
fn keys_and_arguments_are_passed_apart() {
    let mut host = Host::new();
    assert_eq!(host.eval_with("return {KEYS, ARGV}", &[b"k", b"", b"b"], 1), "*2 *1 $1 k *2 $0  $1 b");
    assert_eq!(host.eval("KEYS[1] = 3 return {KEYS, ARGV}"), "*2 *1 :3 *0");
}

#[test]
fn values_are_spelt_in_the_protocol_of_each_client() {
    let mut host = Host::new();
    let cases = [
        ("return", "$-1", "_"),
        ("return -1.9", ":-1", ":-1"),
        ("return 1e30", ":-9223372036854775808", ":-9223372036854775808"),
        ("return {true, false, type, 'a', nil, 2}", "*4 :1 $-1 $-1 $1 a", "*4 :1 _ _ $1 a"),
        ("redis.setresp(3) return {true, false}", "*2 :1 :0", "*2 #t #f"),
        ("return {1, 2, x = 3}", "*2 :1 :2", "*2 :1 :2"),
        ("return {1, ok = 'a\\0b'}", "+a", "+a"),
        ("return {{err = 'x'}}", "*1 -x", "*1 -x"),
        ("return {err = 'x'}", "-x", "-x"),
        ("return {double = 1.5}", "$3 1.5", ",1.5"),
        ("return {big_number = '1\\n2'}", "$3 1 2", "(1 2"),
        ("return {verbatim_string = {format = 'md', string = 'x'}}", "$1 x", "=5 md :x"),
        ("return {map = {a = 1}}", "*2 $1 a :1", "%1 $1 a :1"),
        ("return {set = {a = 1}}", "*1 $1 a", "~1 $1 a"),
        ("return setmetatable({}, {__index = error})", "*0", "*0"),
    ];
    for (body, resp2, resp3) in cases {
        for (protocol, expected) in [(Protocol::Resp2, resp2), (Protocol::Resp3, resp3)] {
            host.protocol = protocol;
            host.check(&[(body, expected), (body, expected)]);
        }
    }
}

#[test]
fn every_kind_of_answer_comes_back_as_it_was() {
    let mut host = Host::new();
    host.protocol = Protocol::Resp3;
    for frames in ["+OK", ":-5", "$1 a", "_", "#t", "#f", ",1.5", ",-inf", "(12", "=5 txt:a", "%1 :1 *1 +a", "~1 :1"] {
        let body = format!("redis.setresp(3) return redis.call('raw', '{}')", frames.replace(' ', "','"));
        host.check(&[(&body, frames)]);
    }
    host.check(&[
        ("return redis.call('raw', '|1', '+a', '+b', ':7')", ":7"),
        ("return redis.call('raw', '*1', '-ERR inner')", "*1 -ERR inner"),
        ("return redis.call('raw', ':18446744073709551614') == 2^64", ":1"),
        ("return redis.call('raw', '*-1') == false", ":1"),
        ("redis.setresp(3) return type(redis.call('protocol'))", "$3 nil"),
        ("return type(redis.call('protocol'))", "$7 boolean"),
    ]);
}

#[test]
fn long_answers_and_results_arrive_whole() {
    let mut host = Host::new();
    assert_eq!(host.eval("return redis.call('long', 30000)"), format!("*30000{}", " $4 item".repeat(30_000)));
    host.check(&[("local s = ('x'):rep(300000) return redis.call('words', s)[1] == s", ":1")]);
}

#[test]
fn numbers_are_passed_to_commands_in_full() {
    let body = "return table.concat(redis.call('words', 1e18, 2^62, 2^63, 1e19, 0.1, 1/3, 1e-7, -0.0, 1/0), ' ')";
    let words = "1000000000000000000 4611686018427387904 9223372036854776000 1e+19 0.1 0.3333333333333333 1e-7 0 inf";
    Host::new().check(&[(body, &format!("${} {words}", words.len()))]);
}

#[test]
fn a_commands_error_is_raised_by_call_and_returned_by_pcall() {
    let mut host = Host::new();
    for (body, reply, is_passed_on) in [
        ("\n\nreturn redis.call('no')", "-ERR unknown script: NAME, on @user_script:3.", true),
        ("return server.pcall('no')", "-ERR unknown", true),
        ("return redis.error_reply(redis.pcall('no').err)", "-ERR unknown", false),
        ("return {pcall(redis.call, 'no')}", "*2 $-1 $11 ERR unknown", false),
        ("return {xpcall(function() redis.call('no') end, type)}", "*2 $-1 $5 table", false),
        ("return redis.pcall('get', {})", "-ERR Lua redis lib command arguments must be strings or integers", false),
    ] {
        host.check(&[(body, reply)]);
        assert_eq!(host.vm.error_came_from_command(), is_passed_on, "{body}");
    }
}

#[test]
fn errors_of_every_type_name_their_line() {
    Host::new().check_errors(&[
        ("error('x')", "ERR user_script:1: x"),
        ("return error('x')", "ERR user_script:1: x"),
        ("error({})", "ERR unknown error"),
        ("error()", "ERR nil"),
        ("error(true)", "ERR true"),
        ("error({err = 'A b'})", "A b"),
        ("redis.call()", "ERR Please specify at least one argument for this redis lib call"),
        ("redis.sha1hex()", "ERR wrong number of arguments"),
        ("redis.log(1)", "ERR redis.log() requires two arguments or more."),
        ("redis.log('a', 'b')", "ERR First argument must be a number (log level)."),
        ("redis.log(9, 'b')", "ERR Invalid log level."),
        ("redis.setresp(4)", "ERR RESP version must be 2 or 3."),
        ("redis.set_repl()", "ERR redis.set_repl() requires one argument."),
        ("redis.acl_check_cmd('no')", "ERR unknown"),
    ]);
}

#[test]
fn the_small_helpers_answer() {
    let mut host = Host::new();
    host.check(&[
        ("return redis.error_reply('x')", "-ERR x"),
        ("return redis.error_reply('-x y\\r\\n')", "-x y"),
        ("return redis.error_reply(1)", "-ERR wrong number or type of arguments"),
        ("return redis.status_reply('fine')", "+fine"),
        ("return redis.sha1hex('')", "$40 da39a3ee5e6b4b0d3255bfef95601890afd80709"),
        ("return {redis.REDIS_VERSION, redis.REDIS_VERSION_NUM}", "*2 $5 8.8.0 :526336"),
        ("return {redis.breakpoint(), redis.replicate_commands(), redis.debug('x')}", "*2 $-1 :1"),
        ("return {redis.acl_check_cmd('raw', ':1'), redis.acl_check_cmd('raw', ':0')}", "*2 :1 $-1"),
        ("redis.log(redis.LOG_NOTICE, 'a', 1) redis.set_repl(redis.REPL_AOF)", "$-1"),
    ]);
    assert_eq!(host.logs, [(Level::Notice, b"a 1".to_vec())]);
    assert_eq!(host.vm.replication(), 1);
}

#[test]
fn a_shebang_declares_flags_and_counts_as_a_line() {
    let flags = shebang_flags(b"#!lua flags=allow-oom,no-writes\n").unwrap().unwrap();
    assert_eq!(flags.names().collect::<Vec<_>>(), ["no-writes", "allow-oom"]);
    assert_eq!(shebang_flags(b"#!lua flags=\n"), Ok(Some(Flags::empty())));
    assert_eq!(shebang_flags(b"return 1"), Ok(None));
    Host::new().check(&[
        ("#!lua\nerror('x')", "-ERR user_script:2: x script: NAME, on @user_script:2."),
        ("#!lua", "-ERR Invalid script shebang"),
        ("#!js\n", "-ERR Unexpected engine in script shebang: #!js"),
        ("#!lua flags=x\n", "-ERR Unexpected flag in script shebang: x"),
        ("#!lua a=b\n", "-ERR Unknown lua shebang option: a=b"),
        ("#!lua \"a\n", "-ERR Invalid engine in script shebang"),
        ("return +", "-ERR Error compiling script (new function): user_script:1: unexpected symbol near '+'"),
    ]);
}

#[test]
fn a_vm_moves_between_threads() {
    let mut host = Host::new();
    for _ in 0..3 {
        let step = move || (host.eval("return redis.call('raw', ':1')"), host);
        let reply;
        (reply, host) = std::thread::spawn(step).join().unwrap();
        assert_eq!(reply, ":1");
    }
}
