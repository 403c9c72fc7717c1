//! Lua's string patterns, sound and flawed.

use super::{Draw, SEED, Session, args};

const PARTS: &str = r"a a a b b c . . %a %d %s %W %p %u %l %x %c %z %Z %g %. %% [ab] [^a] [a-c] []a] [^]] [%d-] [a-] [%a_]
    * * + + - - ? ? ( ( ) ) () (a) (.) (.-) (%a+) (b*) ^ $ %1 %2 %0 %b() %baa %b %f[%w] %f[^a] %f [ ] %";

/// Errors are caught, so that one flaw does not hide the other results.
const SCRIPT: &str = "
    local text, pattern, template, number = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
    local function all()
        local found = {}
        for first, second in text:gmatch(pattern) do found[#found + 1] = {first, second} end
        return found
    end
    return {
        {pcall(string.find, text, pattern)},
        {pcall(string.find, text, pattern, number)},
        {pcall(string.find, text, pattern, number, true)},
        {pcall(string.match, text, pattern, number)},
        {pcall(string.gsub, text, pattern, template)},
        {pcall(string.gsub, text, pattern, {a = 1.5, b = false, c = {}, 'first'}, number)},
        {pcall(string.gsub, text, pattern, function(...) return select(-1, ...) ~= 'a' and table.concat({...}, ',') end)},
        {select(2, pcall(all))},
    }";

#[test]
fn random_patterns_match_alike() {
    let parts: Vec<&str> = PARTS.split_whitespace().chain(["\0", " "]).collect();
    let (mut session, mut draw) = (Session::start(SEED, 3, 1), Draw::new(SEED));
    let sha = session.ask(args!["SCRIPT", "LOAD", SCRIPT]).redis;
    for _ in 0..400 {
        for _ in 0..50 {
            let pattern: String = (0..draw.below(7)).map(|_| draw.pick(&parts)).collect();
            let alphabet = draw.pick(&[&b"ab"[..], b"aabc() ", b"aaabB1_.%]^$-\x0b\0\xe9"]);
            let (text, template) = (draw.text(alphabet, 0..=12), draw.text(b"x%%012", 0..=3));
            session.send(args!["EVALSHA", sha.bytes(), 0, text, pattern, template, draw.between(-14..=14)]);
        }
        session.flush();
    }
}
