//! Scripts that would take all the time, memory or stack.

use plimsoll_script::{Error, Event};
use resp::{OwnedArgs, Reply};

use crate::host::{Host, MEMORY_LIMIT};

/// The script fails with an error that contains `text`, and leaves a sound and small VM.
#[track_caller]
pub fn assert_fails(host: &mut Host, body: &str, text: &str) {
    let reply = host.eval(body);
    assert!(reply.starts_with('-') && reply.contains(text), "{body}: {reply:.200}");
    assert!(host.vm.memory() < MEMORY_LIMIT / 3, "{body}: {} bytes are left", host.vm.memory());
    host.check(&[(
        "local n = 0 for i = 1, 100 do n = n + redis.call('raw', ':1') if n == 2 then return n end end",
        ":2",
    )]);
}

#[test]
fn nothing_holds_up_a_kill() {
    let mut host = Host::new();
    host.patience = 5;
    for body in [
        "spin()",
        "while true do pcall(spin) end",
        "while true do xpcall(spin, spin) end",
        "while true do xpcall(error, spin) end",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "while true do xpcall(coroutine.wrap(function() xpcall(spin, spin) end), spin) end",
        "while true do pcall(string.gsub, 'a', '.', spin) end",
        "while true do pcall(table.sort, {1, 2}, spin) end",
        "while true do pcall(redis.pcall, 'words') end",
        "while true do load(spin) end",
        "load(math.random)",
        "return select(2, xpcall(spin, spin))",
        "local t = {} for i = 1, 60 do t = {t, t} end return t",
    ] {
        assert_fails(
            &mut host,
            &format!("local function spin() while true do end end {body}"),
            "ERR killed script: NAME",
        );
    }
    host.check(&[("\nwhile true do end", "-ERR killed script: NAME, on @user_script:2.")]);
}

#[test]
fn no_library_function_holds_up_a_kill() {
    let mut host = Host::new();
    host.patience = 20;
    for body in [
        "string.find(('a'):rep(30), ('a?'):rep(30) .. ('a'):rep(30) .. 'b')",
        "long:match('.-b')",
        "long:match('a*b')",
        "long:find('%bab')",
        "long:find('(a*)%1b')",
        "long:find('[' .. ('b'):rep(1e6) .. 'a]*b')",
        "long:gmatch('.-.-b')()",
        "long:gsub('()', '')",
        "long:find('%a+')",
        "long:find('%d+')",
        "long:gsub('x*', ('%0'):rep(1e5))",
        "local t = {} for i = 1, 100 do t[i] = long end table.sort(t)",
        // Few instructions, but each goes over all of a large value.
        "for i = 1, 10000 do local same = long < long end",
    ] {
        assert_fails(&mut host, &format!("local long = ('a'):rep(1e6) {body}"), "ERR killed script: NAME");
    }
}

#[test]
fn a_table_that_is_mostly_holes_does_not_hold_up_a_kill() {
    let mut host = Host::new();
    host.patience = 20;
    let sparse = "local t = {} for i = 1, 130 do t['k' .. i] = 1 end for i = 0, 29 do t[2^i] = 1 end";
    host.check(&[(&format!("{sparse} return #t"), ":536870912")]);
    for body in [
        "table.insert(t, 1, 0)",
        "table.remove(t, 1)",
        "table.sort(t, coroutine.running)",
        "table.foreachi(t, coroutine.running)",
        "while true do pcall(table.concat, t) pcall(unpack, t) table.maxn(t) end",
    ] {
        assert_fails(&mut host, &format!("{sparse} {body}"), "ERR killed script: NAME");
    }
}

#[test]
fn going_over_tables_counts_for_more_the_more_empty_slots_they_could_have() {
    let mut host = Host::new();
    host.patience = 20;
    let tree = "local t = {} for i = 1, 12 do t = {t, t} end";
    for body in ["cjson.encode(t)", "cmsgpack.pack(t)", "t"] {
        assert!(!Host { patience: 20, ..Host::new() }.eval(&format!("{tree} return {body}")).starts_with('-'));
        let large = format!("local long = ('a'):rep(4e6) {tree} return {body}");
        assert_fails(&mut host, &large, "ERR killed script: NAME");
    }
}

#[test]
fn sorting_or_moving_a_plain_list_does_not_hold_up_a_kill() {
    let mut host = Host::new();
    host.patience = 200;
    for (item, work) in [("-i", "table.sort(t)"), ("'a'", "table.sort(t)"), ("i", "table.insert(t, 1, i)")] {
        let list = format!("local t = {{}} for i = 1, 20000 do t[i] = {item} end");
        host.check(&[(&format!("{list} return #t"), ":20000")]);
        assert_fails(&mut host, &format!("{list} for i = 1, 500 do {work} end"), "ERR killed script: NAME");
    }
}

#[test]
fn a_list_is_sorted_even_without_memory_for_a_copy() {
    let mut host = Host::new();
    host.vm.set_memory_limit(1 << 20);
    host.check(&[("local t = {} for i = 1, 60000 do t[i] = -i end table.sort(t) return t[1]", ":-60000")]);
}

#[test]
fn an_insertion_moves_elements_and_holes_alike() {
    let body = "local t = {} for i = 1, 64 do t[i] = i end t[5] = nil t[6] = nil table.insert(t, 2, 'new')
        local shown = {} for i = 1, 8 do shown[i] = t[i] or '-' end
        table.insert(t, -1, 'low')
        return table.concat(shown, ',') .. ',' .. t[-1] .. t[2] .. t[66] .. tostring(t[1])";
    assert!(Host::new().eval(body).contains("1,new,2,3,4,-,-,7,low164nil"));
}

#[test]
fn a_script_can_be_killed_before_it_starts_or_dropped_midway() {
    let mut vm = Host::new().vm;
    let (handle, words) = (vm.compile(b"redis.call('words')").unwrap().handle, OwnedArgs::default());
    vm.begin(handle, b"NAME", words.args(), 0);
    vm.kill(Error(b"ERR killed".to_vec()));
    assert_eq!([vm.resume(), vm.resume()], [Event::Done, Event::Done]);
    assert_eq!(vm.finish(&mut Reply::default()), Err(Error(b"ERR killed script: NAME.".to_vec())));
    vm.begin(handle, b"NAME", words.args(), 0);
    assert_eq!(vm.resume(), Event::Call);
}

#[test]
fn a_script_that_hoards_memory_fails_alone() {
    let mut host = Host::new();
    for body in [
        "local s = 'x' while true do s = s .. s end",
        "local t = {} while true do t = {t} end",
        "local t = {} for i = 1, 1e9 do t[i] = redis.call('words', i) end",
        "return ('x'):rep(1e9)",
        "return ('x'):rep(1e4):gsub('.', ('y'):rep(1e4))",
        "local s = ('x'):rep(1e6) .. 'y' local function f() s:gsub('y', f) end f()",
        "return redis.call('endless')",
        "local s = ('x'):rep(2e6) redis.call('words', s, s, s, s, s, s, s, s, s)",
        "local s = ('x'):rep(2e6) redis.log(1, s, s, s, s, s, s, s, s, s)",
        "local t = {('x'):rep(1000)} for i = 1, 60 do t = {t, t} end return t",
        "collectgarbage('stop') local t = {} while true do t[#t + 1] = {} end",
    ] {
        assert_fails(&mut host, body, "ERR not enough memory");
    }
    assert!(host.eval_with("return 1", &[&vec![0; MEMORY_LIMIT]], 0).starts_with("-ERR not enough memory"));
}

#[test]
fn garbage_does_not_count_against_a_script() {
    let body = "local kept = {} for i = 1, 9 do kept[i] = ('x'):rep(1e6) .. i end
                for i = 1, 300000 do local t = {i, i, i, i} end return #kept";
    let mut host = Host::new();
    host.check(&[(body, ":9"), ("collectgarbage('stop')", "$-1")]);
    (0..3_000).for_each(|_| host.check(&[("return #{1, 2, 3}", ":3")]));
    assert!(host.vm.memory() < 200_000, "{}", host.vm.memory());
}

#[test]
fn running_out_of_memory_anywhere_is_an_ordinary_error() {
    let body = "local t = {} for i = 1, 200 do
                    t['k' .. i] = {pcall(redis.call, 'words', i), coroutine.wrap(function() return ('x'):rep(i) end)()}
                    t[i] = loadstring('return ' .. i) or error('not enough memory')
                end return 1";
    let (mut host, mut random, mut successes) = (Host::new(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..300 {
        host.vm.set_memory_limit(random.usize(20_000..400_000));
        let reply = host.eval(body);
        assert!(reply == ":1" || reply.contains("not enough memory"), "{reply}");
        successes += usize::from(reply == ":1");
    }
    assert!((1..300).contains(&successes));
}

#[test]
fn endless_recursion_is_an_error() {
    let mut host = Host::new();
    host.vm.set_memory_limit(1 << 30);
    for body in [
        "local function f() return 1 + f() end f()",
        "local function f() string.gsub('a', '.', f) end f()",
        "local function f() table.sort({1, 2}, f) end f()",
        "local function f() error(select(2, pcall(f)), 0) end f()",
        "local function f() coroutine.wrap(f)() end f()",
        "local t = {} setmetatable(t, {__tostring = function() return (('%s'):format(t)) end}) tostring(t)",
        "tostring(setmetatable({}, {__tostring = tostring}))",
    ] {
        assert_fails(&mut host, body, "stack overflow");
    }
}

#[test]
fn a_source_that_would_take_minutes_to_compile_is_refused() {
    let mut host = Host::new();
    host.vm.set_memory_limit(1 << 30);
    assert_fails(&mut host, &format!("local a return {}a", "a or ".repeat(300_000)), "takes too long to compile");
    host.check(&[(&format!("local a = 0 {} return a", "a = a + 1 ".repeat(5_000)), ":5000")]);
}

#[test]
fn a_pattern_may_nest_only_so_deeply() {
    assert_fails(&mut Host::new(), "return ('a'):rep(1e6):find(('a?'):rep(1e6))", "pattern too complex");
}

/// Each collection takes one more entry from `weak`, and the collector never rests.
const DWINDLING: &str = "local weak = setmetatable({}, {__mode = 'k'})
    local result, first = {map = weak}, {}
    collectgarbage('setstepmul', 0) collectgarbage('setpause', 0)
    local key = first
    for i = 1, 30 do weak[key] = {x = 1} key = weak[key] end
    collectgarbage() first, key = nil";

#[test]
fn a_weak_table_gives_as_many_entries_as_are_announced() {
    let mut host = Host::new();
    let reply = host.eval(&format!("{DWINDLING} return result"));
    let (header, entries) = reply.split_once(' ').unwrap();
    assert_eq!(header, format!("*{}", entries.matches("*0").count()));
    // The memory limit makes packing collect.
    let check = "local ballast = ('y'):rep(3e5) for i = 1, 9 do weak[{}] = ballast:sub(i * 2e4, i * 2e4 + 2e4 + i) end
                 weak[1] = ballast return select('#', cmsgpack.unpack(cmsgpack.pack(weak, true)))";
    for limit in (800_000..1_400_000).step_by(20_000) {
        host.vm.set_memory_limit(limit);
        let reply = host.eval(&format!("local weak = setmetatable({{}}, {{__mode = 'k'}}) {check}"));
        assert!(reply == ":2" || reply.contains("not enough memory"), "{reply}");
    }
}

#[test]
fn a_script_cannot_tune_the_collector_for_the_next() {
    let tune = "collectgarbage('stop') return {collectgarbage('setpause', 0), collectgarbage('setstepmul', 0)}";
    let is_running = "return collectgarbage('isrunning')";
    Host::new().check(&[(tune, "*2 :200 :200"), (is_running, ":1"), (tune, "*2 :200 :200")]);
}

#[test]
fn a_table_that_holds_itself_is_cut_short() {
    let reply = Host::new().eval("local t = {} t[1] = t return t");
    assert_eq!(reply.trim_start_matches("*1 "), "-ERR reached lua stack limit");
}

#[test]
fn a_reply_nests_a_thousand_levels_deep() {
    for (depth, innermost) in [(1000, ":1"), (1001, "-ERR reached lua stack limit")] {
        let reply = Host::new().eval(&format!("local t = 1 for i = 1, {depth} do t = {{t}} end return t"));
        assert_eq!(reply, "*1 ".repeat(1000) + innermost);
    }
}
