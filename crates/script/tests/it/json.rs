//! `cjson`.

use crate::host::Host;
use crate::limits::assert_fails;

/// Defines `value(depth)`, which makes a random value that both formats can hold, `same(a, b)`, and `spoil(text)`.
pub const RANDOM_VALUES: &str = "
    math.randomseed(1)
    local random = math.random
    local function text()
        local bytes = {}
        for i = 1, random(0, 2) == 0 and random(0, 300) or random(0, 5) do bytes[i] = random(0, 255) end
        return string.char(unpack(bytes))
    end
    local function value(depth)
        local kind, t = random(depth > 0 and 6 or 4), {}
        if kind == 1 then return text() elseif kind == 2 then return random(2) == 1
        elseif kind == 3 then return (2 ^ random(0, 40) + random(-1, 1)) * (random(2) * 2 - 3)
        elseif kind == 4 then return tonumber(random(-99999, 99999) .. 'e' .. random(-30, 30)) end
        for i = 1, random(0, 18) do t[kind == 5 and i or text()] = value(depth - 1) end
        return t
    end
    local function same(a, b)
        if type(a) ~= 'table' or type(b) ~= 'table' then return a == b end
        for k, v in pairs(a) do if not same(v, b[k]) then return false end end
        for k in pairs(b) do if a[k] == nil then return false end end
        return true
    end
    local function spoil(s)
        local at = random(#s)
        return s:sub(1, at - 1) .. string.char(random(0, 255)) .. s:sub(at + random(0, 3), random(4) == 1 and at or -1)
    end ";

#[track_caller]
fn check_texts(cases: &[(&str, &str)]) {
    for (body, text) in cases {
        assert_eq!(Host::new().eval(body), format!("${} {text}", text.len()), "{body}");
    }
}

#[test]
fn values_are_encoded_as_redis_encodes_them() {
    check_texts(&[
        ("return cjson.encode({{}, {[1.5] = 1}, {1, nil, 3}, cjson.null})", r#"[{},{"1.5":1},[1,null,3],null]"#),
        (r#"return cjson.encode('/\127\1\n"\\é')"#, r#""\/\u007f\u0001\n\"\\é""#),
        ("return cjson.encode({1e15, 123456789012345, 0.1, true})", "[1e+15,1.2345678901234e+14,0.1,true]"),
        ("return cjson.encode({x = {x = 1, y = 2}, y = 3})", r#"{"y":3,"x":{"y":2,"x":1}}"#),
        ("cjson.encode_invalid_numbers(true) return cjson.encode({0/0, -1/0})", "[nan,-inf]"),
        ("cjson.encode_invalid_numbers('null') return cjson.encode(1/0)", "null"),
        ("cjson.encode_number_precision(3) return cjson.encode({1234, 1/3})", "[1.23e+03,0.333]"),
        ("cjson.encode_sparse_array(true) return cjson.encode({[100] = 1})", r#"{"100":1}"#),
        ("return cjson.encode(cjson.decode('[[]]'))", "[{}]"),
        ("cjson.decode_array_with_array_mt(true) return cjson.encode(cjson.decode('[[],{}]'))", "[[],{}]"),
        ("return cjson.encode(setmetatable({a = 1}, {__is_cjson_array = true}))", "[]"),
    ]);
}

#[test]
fn equal_tables_are_encoded_alike_whenever_their_keys_were_made() {
    let object = |keys: &mut dyn Iterator<Item = usize>| {
        let members: Vec<_> = keys.map(|key| format!(r#""k{key}":1"#)).collect();
        let body = "local t = cjson.decode(ARGV[1]) return {cjson.encode(t), redis.sha1hex(cmsgpack.pack(t))}";
        Host::new().eval_with(body, &[format!("{{{}}}", members.join(",")).as_bytes()], 0)
    };
    assert_eq!(object(&mut (0..50)), object(&mut (0..50).rev()));
}

#[test]
fn text_is_decoded_as_redis_decodes_it() {
    let numbers = "[0.0, -5e3, 0.3e-3, 0x10, +1, inf, -Infinity, 01, 1., 0x1p4, 1e999, 12345678901234567]";
    check_texts(&[
        (
            &format!("return table.concat(cjson.decode('{numbers}'), ' ')"),
            "0 -5000 0.0003 16 1 inf -inf 1 1 16 inf 1.2345678901235e+16",
        ),
        (r#"return cjson.decode([[ {"a" : 1, "a": "\u00e9\ud83d\ude00\/\tx"} ]]).a"#, "é😀/\tx"),
        ("return tostring(cjson.decode('null'))", "userdata: (nil)"),
    ]);
}

#[test]
fn bad_text_is_refused_with_its_position() {
    let mut host = Host::new();
    for (text, expected, found, at) in [
        ("", "value", "T_END", 1),
        ("[1,]", "value", "T_ARR_END", 4),
        (r#"{"a" 1}"#, "colon", "T_NUMBER", 6),
        ("{1", "object key string", "T_NUMBER", 2),
        ("[1 2]", "comma or array end", "T_NUMBER", 4),
        (r#"{"a":1 2"#, "comma or object end", "T_NUMBER", 8),
        (r#""a"#, "value", "unexpected end of string", 3),
        (r#""\q""#, "value", "invalid escape code", 2),
        (r#""\ud800""#, "value", "invalid unicode escape code", 2),
        ("1e", "the end", "invalid token", 2),
        (".5", "value", "invalid token", 1),
        ("-", "value", "invalid number", 1),
    ] {
        let message = format!("Expected {expected} but found {found} at character {at}");
        host.check_messages(&[(&format!("return cjson.decode([=[{text}]=])"), &message)]);
    }
}

#[test]
fn what_json_cannot_hold_is_refused() {
    Host::new().check_messages(&[
        ("cjson.encode()", "bad argument #1 to 'encode' (expected 1 argument)"),
        ("cjson.decode({})", "bad argument #1 to 'decode' (string expected, got table)"),
        ("cjson.encode(type)", "Cannot serialise function: type not supported"),
        ("cjson.encode({[true] = 1})", "Cannot serialise boolean: table key must be a number or string"),
        ("cjson.encode({[100] = 1})", "Cannot serialise table: excessively sparse array"),
        ("cjson.encode(0/0)", "Cannot serialise number: must not be NaN or Inf"),
        ("local a = {} a[1] = a cjson.encode(a)", "Cannot serialise, excessive nesting (1001)"),
        ("cjson.decode(('['):rep(2000))", "Found too many nested data structures (1001) at character 1001"),
    ]);
}

#[test]
fn settings_outlast_a_script_and_a_new_instance_has_its_own() {
    let mut host = Host::new();
    host.check(&[
        ("return {cjson.encode_sparse_array()}", "*3 $-1 :2 :10"),
        ("return {cjson.encode_max_depth(5), cjson.decode_invalid_numbers('off')}", "*2 :5 $-1"),
        ("return {cjson.encode_max_depth(), cjson.new().encode_max_depth()}", "*2 :5 :1000"),
    ]);
    host.check_messages(&[
        ("cjson.decode('01')", "Expected value but found invalid number at character 1"),
        ("cjson.encode_max_depth(1, 2)", "bad argument #2 to 'encode_max_depth' (found too many arguments)"),
        ("cjson.encode_keep_buffer('x')", "bad argument #1 to 'encode_keep_buffer' (invalid option 'x')"),
        (
            "cjson.encode_number_precision(15)",
            "bad argument #1 to 'encode_number_precision' (expected integer between 1 and 14)",
        ),
        (
            "cjson.decode_array_with_array_mt(true) getmetatable(cjson.decode('[]')).__is_cjson_array = 1",
            "Attempt to modify a readonly table",
        ),
    ]);
}

#[test]
fn no_setting_lifts_the_bounds_on_depth_and_memory() {
    let mut host = Host::new();
    host.check(&[(
        "cjson.encode_max_depth(1e9) cjson.decode_max_depth(1e9) cjson.encode_sparse_array(false, 0)",
        "$-1",
    )]);
    for (body, error) in [
        ("local a = {} a.a = a cjson.encode(a)", "excessive nesting"),
        ("cjson.decode(('['):rep(1e6))", "too many nested"),
        ("cjson.encode({[2e9] = 1})", "not enough memory"),
        ("local t = {('x'):rep(99)} for i = 1, 60 do t = {a = t, b = t} end cjson.encode(t)", "not enough memory"),
        ("cjson.encode(('\\1'):rep(4e6))", "not enough memory"),
        ("cjson.decode('[' .. ('{},'):rep(1e6))", "not enough memory"),
    ] {
        assert_fails(&mut host, body, error);
    }
}

#[test]
fn random_values_survive_a_round_trip_and_spoilt_text_does_no_harm() {
    let body = "local refused = 0
        for i = 1, 400 do
            local v = value(2)
            local json = cjson.encode(v)
            assert(same(v, cjson.decode(json)), json)
            for j = 1, 5 do refused = refused + (pcall(cjson.decode, spoil(json)) and 0 or 1) end
        end
        return refused > 500";
    Host::new().check(&[(&format!("{RANDOM_VALUES}{body}"), ":1")]);
}
