//! What a script can reach, and that it leaves nothing behind.

use plimsoll_script::{Options, Vm};

use crate::host::{Host, OPTIONS};

const READ_ONLY: &str = "Attempt to modify a readonly table";

#[test]
fn the_globals_are_those_of_redis() {
    let names = |table| {
        let body = format!("local t = {{}} for k in pairs({table}) do t[#t + 1] = k end table.sort(t)");
        Host::new().eval(&format!("{body} return {{ok = table.concat(t, ' ')}}"))
    };
    let globals = "+ARGV KEYS _G _VERSION assert bit cjson cmsgpack collectgarbage coroutine error gcinfo getmetatable \
                   ipairs load loadstring math next os pairs pcall rawequal rawget rawset redis select server \
                   setmetatable string struct table tonumber tostring type unpack xpcall";
    assert_eq!(names("_G"), globals);
    assert_eq!(names("os"), "+clock");
    assert_eq!(names("table"), "+concat foreach foreachi getn insert maxn remove setn sort");
    Host::new().check_messages(&[("return print", "Script attempted to access nonexistent global variable 'print'")]);
}

#[test]
fn nothing_shared_can_be_changed() {
    let mut host = Host::new();
    let tables = ["_G", "redis", "string", "bit", "getmetatable(_G)", "getmetatable('')", "getmetatable('').__index"];
    for table in tables {
        for change in ["T.x = 1", "T.__index = 1", "T.call = nil", "setmetatable({}, {__newindex = T}).x = 1"] {
            host.check_messages(&[(&change.replace('T', table), READ_ONLY)]);
        }
        for change in ["rawset(T, 'x', 1)", "table.insert(T, 1)", "table.insert(T, 1, 1)", "setmetatable(T, nil)"] {
            host.check_errors(&[(&change.replace('T', table), &format!("ERR {READ_ONLY}"))]);
        }
    }
    host.check_messages(&[("a = 1", READ_ONLY), ("redis = 1", READ_ONLY), ("KEYS = 1", READ_ONLY)]);
    host.check(&[
        ("return select(2, pairs(redis)) == redis", ":1"),
        ("return {rawget(_G, 'x') == nil, rawget(_G, 'redis') == redis, getmetatable(redis) == nil}", "*3 :1 :1 :1"),
        ("return select(2, pcall(loadstring('a = 1', '=s')))", &format!("$39 s:1: {READ_ONLY}")),
    ]);
}

#[test]
fn a_scripts_own_tables_are_its_to_change() {
    Host::new().check(&[
        ("local t = {} table.insert(t, 2) table.insert(t, 1, 1) rawset(t, 3, 3) return t", "*3 :1 :2 :3"),
        ("local m = {__index = {a = 1}} local t = setmetatable({}, m) return {t.a, getmetatable(t) == m}", "*2 :1 :1"),
        ("return getmetatable(setmetatable({}, {__metatable = 5}))", ":5"),
        ("return tostring(setmetatable({}, {__tostring = function() return 'x' end}))", "$1 x"),
        ("local t = {3, 1, 2} table.sort(t, function(a, b) return a > b end) return t", "*3 :3 :2 :1"),
        ("return coroutine.wrap(function() coroutine.yield(redis.call('raw', ':4')) end)()", ":4"),
        ("return {pcall(math.max, 1, 2)}", "*2 :1 :2"),
    ]);
}

#[test]
fn only_source_can_be_loaded() {
    let mut host = Host::new();
    host.check(&[
        ("return loadstring(string.dump(function() end)) == nil", ":1"),
        ("local t = {string.dump(function() end)} return load(function() return table.remove(t) end) == nil", ":1"),
        ("local t = {' 7', 'return'} return load(function() return table.remove(t) end)()", ":7"),
    ]);
    assert!(host.eval("\x1bLJ\x02").starts_with("-ERR Error compiling script"));
}

#[test]
fn a_changed_environment_lasts_for_one_run() {
    let mut host = Host::with(Vm::for_scripts(Options { deprecated_api: true, ..OPTIONS }));
    let body = b"local was = getfenv(1) == _G setfenv(1, {}) x = 1 return was";
    let handle = host.vm.compile(body).unwrap().handle;
    assert_eq!([host.run(handle, &[], 0), host.run(handle, &[], 0)], [":1", ":1"]);
    host.check(&[("return {getfenv(0) == _G, getfenv(table.remove) == _G, getfenv(pcall) == _G}", "*3 :1 :1 :1")]);
    for body in ["setfenv(0, {})", "setfenv(table.remove, {})", "table.foreach({1}, function() setfenv(2, {}) end)"] {
        host.check_messages(&[(body, "'setfenv' cannot change environment of given object")]);
    }
}

#[test]
fn lua_5_1_is_understood() {
    Host::new().check(&[
        (r#"return '\q\x41\z\.\65\\' .. "\"'" .. [=[\q]]]=] -- it's"#, r#"$14 qx41z.A\"'\q]]"#),
        ("--[[ ' ]] return 'return redis.call(' .. '\\-'", "$19 return redis.call(-"),
        ("return redis.call('words', ')', (function() return redis.call('raw', ':1') end)())[2], 5", "$1 1"),
        ("local function f(a, ...) return {arg.n, arg[2]} end return f(1, 2, 3)", "*2 :2 :3"),
        ("local t = {} function t.f(arg) return arg end return (function(...) return t.f(...) end)(4)", ":4"),
        ("local goto = math.mod(5, 3) return goto .. string.gfind('ab', '.')()", "$2 2a"),
        ("return {bit.tohex(65535, -2147483648), bit.tohex(-2, 2), bit.bor(1, 2)}", "*3 $8 0000FFFF $2 fe :3"),
    ]);
}

#[test]
fn pairs_of_a_small_table_has_the_same_order_whichever_strings_were_made_first() {
    let listing = "local r = {} for k in pairs(t) do r[#r + 1] = k end return table.concat(r)";
    let orders = ["1, 8", "8, 1, -1"]
        .map(|range| Host::new().eval(&format!("local t = {{}} for i = {range} do t['k' .. i] = i end {listing}")));
    assert!(orders[0].starts_with("$16 k"));
    assert_eq!(orders[0], orders[1]);
}

#[test]
fn pairs_visits_each_entry_once_whatever_the_size() {
    let body = "for size = 0, 40 do
            local t, sum = {}, 0
            for i = 1, size do t[i % 3 == 0 and i / 3 or 'k' .. i] = i end
            for k, v in pairs(t) do sum = sum + v t[k] = nil end
            if sum ~= size * (size + 1) / 2 or next(t) then return size end
        end return -1";
    Host::new().check(&[(body, ":-1")]);
}

#[test]
fn an_insertion_finds_the_end_of_a_long_list_that_has_changed() {
    let body = "math.randomseed(1) local t, len = {}, 0
        for i = 1, 20000 do
            local choice = math.random(5)
            if choice == 1 and len > 0 then t[len] = nil len = len - 1
            elseif choice == 2 then len = len + 1 t[len] = i
            else len = len + 1 table.insert(t, i) if t[len] ~= i or #t ~= len then return i end end
        end return -1";
    Host::new().check(&[(body, ":-1")]);
}

#[test]
fn a_plain_sort_agrees_with_one_by_a_function() {
    let mut host = Host::new();
    for item in ["n", "n / 7 - 50", "'k' .. n", "('x'):rep(n % 200) .. n", "n % 2 * 1e308 * 10"] {
        let body = format!(
            "math.randomseed(1) for _, size in ipairs{{0, 1, 2, 3, 100, 4097, 20000}} do
                local a, b = {{}}, {{}}
                for i = 1, size do local n = math.random(size) a[i] = {item} b[i] = a[i] end
                table.sort(a) table.sort(b, function(x, y) return x < y end)
                for i = 1, size + 1 do if a[i] ~= b[i] then return size end end
            end return -1"
        );
        host.check(&[(&body, ":-1")]);
    }
    host.check(&[("local t = {'10', '9', '1'} table.sort(t) return t", "*3 $1 1 $2 10 $1 9")]);
    for list in ["{1, '2'}", "{'1', 2}"] {
        assert!(host.eval(&format!("table.sort({list})")).contains("attempt to compare"));
    }
}

#[test]
fn a_search_finds_what_an_anchored_match_at_each_position_does() {
    let check = "local text, pattern, expected = ARGV[1], ARGV[2], {}
        for at = 1, #text + 1 do
            expected = {text:find('^' .. pattern, at)}
            if expected[1] then break end
        end
        return table.concat({text:find(pattern)}, ' ') == table.concat(expected, ' ')";
    let classes = ["a", ".", "%a", "%A", "%,", "[,]", "[^,]", "[a1]", "[^a1]", "[%d]", "%f[a]a", "%b,1,"];
    let (mut host, mut random) = (Host::new(), fastrand::Rng::with_seed(1));
    for _ in 0..2_000 {
        let mut item = || [random.choice(classes).unwrap(), random.choice(["", "+", "*", "-", "?"]).unwrap()].concat();
        let (first, second) = (item(), item());
        let shapes = [format!("({first})"), format!("(){first}"), format!("{first}{second}"), first];
        let pattern = random.choice(shapes).unwrap();
        let mut run = || vec![random.choice(*b"ab1,").unwrap(); random.choice([0, 1, 2, 3]).unwrap()];
        let text = [run(), run(), run()].concat();
        assert_eq!(host.eval_with(check, &[&text, pattern.as_bytes()], 0), ":1", "{pattern}");
    }
    host.check(&[("return {((','):rep(2048) .. ('a'):rep(1025) .. ','):find('[^,]+')}", "*2 :2049 :3073")]);
}

#[test]
fn numbers_are_shown_with_fourteen_digits() {
    let mut host = Host::new();
    for text in ["0", "-7", "0.1", "100.5", "0.0001", "1e-05", "1e+14", "99999999999999", "1.5e+300", "-0.00123"] {
        host.check(&[(&format!("return {{ok = tostring({text})}}"), &format!("+{text}"))]);
    }
    host.check(&[
        ("return tostring(123456789012345)", "$19 1.2345678901234e+14"),
        ("return tostring(1/3)", "$16 0.33333333333333"),
        ("return tostring(99.999999999999999) .. tostring(-1/0)", "$7 100-inf"),
    ]);
}

#[test]
fn a_seed_gives_the_random_numbers_of_redis() {
    let mut host = Host::new();
    let body = "math.randomseed(10) return {tostring(math.random()), math.random(100), math.random(5, 1000000)}";
    host.check(&[(body, "*3 $16 0.87885112309775 :80 :480830")]);
    assert_ne!(host.eval("return math.random(1e9)"), host.eval("return math.random(1e9)"));
    host.check_messages(&[("math.random(0)", "bad argument #1 to 'random' (interval is empty)")]);
}
