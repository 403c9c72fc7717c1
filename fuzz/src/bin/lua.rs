#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = checks::lua::check(input));
