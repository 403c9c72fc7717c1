//! Lua's libraries read back what they write, and no source breaks the interpreter or outgrows its memory. The input's
//! first byte chooses a check, and the rest is its one or two arguments.

use resp::{OwnedArgs, Reply};
use script::{Error, Event, Options, Vm};

const MEMORY_LIMIT: usize = 4 << 20;
/// A script is killed after so many events.
const PATIENCE: usize = 100;

/// Each raises `broken` if a property fails, and any other error for bad input. `ARGV` has the input, and its halves.
const CHECKS: [(u8, &str); 4] = [
    (
        b'j',
        "local text = cjson.encode(cjson.decode(ARGV[1]))
        local ok, value = pcall(cjson.decode, text)
        assert(ok and cjson.encode(value) == text, 'broken')",
    ),
    (
        b'm',
        "local function same(a, b, depth)
            if depth == 16 then return true end
            if type(a) ~= 'table' or type(b) ~= 'table' then return a == b or a ~= a and b ~= b end
            for key, value in pairs(a) do
                if type(key) ~= 'table' and depth < 15 and not same(value, b[key], depth + 1) then return false end
            end
            return true
        end
        local value = cmsgpack.unpack(ARGV[1])
        assert(same(value, cmsgpack.unpack(cmsgpack.pack(value)), 0), 'broken')",
    ),
    (
        b's',
        "local format = ARGV[2]
        local values = {struct.unpack(format, ARGV[3])}
        local used = table.remove(values) - 1
        local packed = struct.pack(format, unpack(values))
        assert(struct.size(format) == used and #packed == used, 'broken')",
    ),
    (
        b'p',
        "local pattern, text = ARGV[2], ARGV[3]
        local same, count = text:gsub(pattern, '%0')
        assert(same == text and (count > 0) == (text:match(pattern) ~= nil), 'broken')
        for _ in text:gmatch(pattern) do end",
    ),
];

pub fn check(input: &[u8]) -> bool {
    let Some((choice, rest)) = input.split_first() else { return false };
    let mut vm = Vm::for_scripts(Options { redis_version: engine::REDIS_VERSION, deprecated_api: false });
    vm.set_memory_limit(MEMORY_LIMIT);
    let outcome = match CHECKS.iter().find(|(letter, _)| letter == choice) {
        Some((_, body)) => run(&mut vm, body.as_bytes(), rest)
            .inspect_err(|error| assert!(!format!("{error:?}").contains(": broken script:"), "{error:?}")),
        None => run(&mut vm, rest, b""),
    };
    assert!(vm.memory() <= 2 * MEMORY_LIMIT, "{} bytes", vm.memory());
    assert_eq!(run(&mut vm, b"return #ARGV", b""), Ok(b":3\r\n".into()));
    outcome.is_ok()
}

fn run(vm: &mut Vm, body: &[u8], input: &[u8]) -> Result<Vec<u8>, Error> {
    let (handle, mut words, (first, second)) = (vm.compile(body)?.handle, OwnedArgs::default(), crate::halves(input));
    [input, first, second].into_iter().for_each(|word| words.push(word));
    vm.begin(handle, b"fuzzed", words.args(), 0);
    for events in 0.. {
        match vm.resume() {
            Event::Done => break,
            _ if events > PATIENCE => panic!("the script outlived its kill"),
            _ if events == PATIENCE => vm.kill(Error(b"ERR killed".into())),
            Event::Call | Event::Permits => vm.call().1.count(1),
            Event::Log(..) | Event::Tick => {}
        }
    }
    let mut reply = Reply::default();
    let outcome = vm.finish(&mut reply);
    vm.release(handle);
    outcome.map(|()| reply.unsent().collect::<Vec<_>>().concat())
}

/// Some for each check, and those of the scripts that are compared with Redis which succeed here.
pub fn seeds() -> Vec<Vec<u8>> {
    let own: [&[u8]; 6] = [
        br#"j{"a": [1, -2.5e-3, true, null], "b\n": {"c": "\u00e9\ud83d\ude00"}}"#,
        b"m\x82\xa1a\x94\x01\xd1\xff\0\xcb\x3f\xf8\0\0\0\0\0\0\xc3\xd9\x01b\xdc\0\x01\xcf\0\0\0\x01\0\0\0\0",
        b"s>!4bHi3x<dc2l\0abcdefghijklmnopqrstuvwxyz0123456789",
        b"p(%a+)[%d_]-%b()()%f[%w].?$\0ab1(c(d))e",
        b"p^(a*)%1[^b-d]\0aaaae",
        b" return {redis.call('a', bit.tohex(-1, 4), ('%5.2f %q'):format(1, 'b')), {map = {a = 1}}, {double = 0.5}}",
    ];
    let compared = concat!(
        include_str!("../../plimsoll/tests/it/differential/scripts/language.txt"),
        include_str!("../../plimsoll/tests/it/differential/scripts/libraries.txt"),
    );
    let compared = compared.lines().map(|line| format!(" {line}").into_bytes()).filter(|seed| check(seed));
    own.map(Vec::from).into_iter().chain(compared).collect()
}
