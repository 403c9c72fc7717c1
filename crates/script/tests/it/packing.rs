//! `cmsgpack` and `struct`.

use crate::host::Host;
use crate::json::RANDOM_VALUES;
use crate::limits::assert_fails;

#[track_caller]
fn check_bytes(cases: &[(&str, &str)]) {
    for (call, hex) in cases {
        let body = format!("return {{ok = {call}:gsub('.', function(c) return bit.tohex(c:byte(), 2) end)}}");
        assert_eq!(Host::new().eval(&body), format!("+{}", hex.replace(' ', "")), "{call}");
    }
}

#[test]
fn messagepack_uses_the_shortest_form() {
    check_bytes(&[
        ("cmsgpack.pack(127, 128, 256, 65536, 2^32)", "7f cc80 cd0100 ce00010000 cf0000000100000000"),
        ("cmsgpack.pack(-32, -33, -128, -129, -32769, -2^63)", "e0 d0df d080 d1ff7f d2ffff7fff d38000000000000000"),
        ("cmsgpack.pack(1/0, 2^63, 1.5, 0.1)", "ca7f800000 ca5f000000 ca3fc00000 cb3fb999999999999a"),
        ("cmsgpack.pack(type, true, {}, {1, nil, 3}, {x = 1, y = 'a'})", "c0 c3 90 8201010303 82a179a161a17801"),
        ("cmsgpack.pack(('a'):rep(32)):sub(1, 3)", "d920 61"),
        ("cmsgpack.pack({('a'):rep(16):byte(1, 16)}):sub(1, 4)", "dc0010 61"),
    ]);
    Host::new().check(&[("local a = {} a[1] = a return #cmsgpack.pack(a)", ":17")]);
}

#[test]
fn messagepack_is_unpacked_whole_or_in_steps() {
    Host::new().check(&[
        ("return {cmsgpack.unpack('abc')}", "*3 :97 :98 :99"),
        ("return {cmsgpack.unpack_one('abc')}", "*2 :1 :97"),
        ("return {cmsgpack.unpack_one('abc', 3)}", "*1 :-1"),
        ("return {cmsgpack.unpack_limit('abc', 5, 1)}", "*3 :-1 :98 :99"),
        ("return {cmsgpack.unpack_limit('abc', 0, 1)}", "*1 :1"),
        ("return type(cmsgpack.unpack('\\203' .. ('\\255'):rep(8)))", "$6 number"),
    ]);
}

#[test]
fn bad_messagepack_is_refused() {
    let mut host = Host::new();
    host.check_messages(&[
        ("cmsgpack.pack()", "bad argument #0 to 'pack' (MessagePack pack needs input.)"),
        ("cmsgpack.unpack('\\221\\255\\255\\255\\255')", "Missing bytes in input."),
        ("cmsgpack.unpack('\\193')", "Bad data format in input."),
        ("cmsgpack.unpack_one('a', 5)", "Start offset 5 greater than input length 1."),
        ("cmsgpack.unpack_one('a', -1)", "Invalid request to unpack with offset of -1 and limit of 1."),
    ]);
    for (body, error) in [
        ("cmsgpack.unpack('\\129\\192\\1')", "ERR table index is nil"),
        ("cmsgpack.unpack(('\\145'):rep(1e6))", "stack overflow"),
        ("cmsgpack.unpack(('a'):rep(1e6))", "stack overflow"),
        ("cmsgpack.unpack('\\221\\1\\0\\0\\0' .. ('\\144'):rep(1e6))", "not enough memory"),
        ("local t = {('x'):rep(99)} for i = 2, 99 do t[i] = t end cmsgpack.pack(t)", "not enough memory"),
    ] {
        assert_fails(&mut host, body, error);
    }
}

#[test]
fn random_values_survive_messagepack_and_spoilt_bytes_do_no_harm() {
    let body = "local refused = 0
        for i = 1, 400 do
            local v = value(2)
            local packed = cmsgpack.pack(v)
            assert(same(v, cmsgpack.unpack(packed)), i)
            for j = 1, 5 do refused = refused + (pcall(cmsgpack.unpack, spoil(packed)) and 0 or 1) end
        end
        return refused > 300";
    Host::new().check(&[(&format!("{RANDOM_VALUES}{body}"), ":1")]);
}

#[test]
fn structs_are_laid_out_as_their_format_says() {
    check_bytes(&[
        ("struct.pack('>i16<I3!4 bi', -2, 258, 1, 2)", "0000000000000000fffffffffffffffe 020100 01 02000000"),
        ("struct.pack('sc0c2x', 'a', 'bc', 'def')", "6100 6263 6465 00"),
        ("struct.pack('>fd', 1.5, 0.1)", "3fc00000 3fb999999999999a"),
    ]);
    Host::new().check(&[
        ("return struct.size('!bdlTihx')", ":39"),
        ("return {struct.unpack('bc0', '\\2abc')}", "*2 $2 ab :4"),
        ("return {struct.unpack('>hHxs', '.\\255\\254\\255\\254.a\\0', 2)}", "*4 :-2 :65534 $1 a :9"),
    ]);
}

#[test]
fn bad_structs_are_refused() {
    Host::new().check_messages(&[
        ("struct.pack('z')", "bad argument #1 to 'pack' (invalid format option 'z')"),
        ("struct.pack('i33', 1)", "integral size 33 is larger than limit of 32"),
        ("struct.pack('!3')", "alignment 3 is not a power of 2"),
        ("struct.pack('c3', 'a')", "bad argument #3 to 'pack' (string too short)"),
        ("struct.pack('c99999999999', 'a')", "integral size overflow"),
        ("struct.unpack('i', 'a')", "bad argument #2 to 'unpack' (data string too short)"),
        ("struct.unpack('bc0', '\\255a')", "bad argument #2 to 'unpack' (data string too short)"),
        ("struct.unpack('s', 'a')", "unfinished string in data"),
        ("struct.unpack('c0', 'a')", "format 'c0' needs a previous size"),
        ("struct.unpack('b', 'a', 0)", "bad argument #3 to 'unpack' (offset must be 1 or greater)"),
        ("struct.size('s')", "bad argument #1 to 'size' (option 's' has no fixed size)"),
    ]);
}

#[test]
fn whatever_a_random_format_unpacks_it_packs_to_the_same_size() {
    let body = "math.randomseed(1)
        local options, unpacked = {'b', 'H', 'i3', 'I0', 'i9', 'l', 'f', 'd', 'x', 'c2', '>', '<', '!', '!2', ' '}, 0
        for i = 1, 2000 do
            local format, data = '', ''
            for j = 1, math.random(8) do format = format .. options[math.random(#options)] end
            for j = 1, math.random(40) do data = data .. string.char(math.random(0, 255)) end
            local values = {pcall(struct.unpack, format, data)}
            assert(values[1] == (struct.size(format) <= #data), format)
            if values[1] then
                assert(table.remove(values) == #struct.pack(format, unpack(values, 2)) + 1, format)
                unpacked = unpacked + 1
            end
        end
        return unpacked > 1000";
    Host::new().check(&[(body, ":1")]);
}
