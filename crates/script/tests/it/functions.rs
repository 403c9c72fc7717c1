//! Libraries of functions.

use plimsoll_script::{Flags, Level, Library, Vm, library_name};

use crate::host::{Host, OPTIONS};

fn host() -> Host {
    Host::with(Vm::for_functions(OPTIONS))
}

fn load(host: &mut Host, code: &str) -> Result<Library, String> {
    let loaded = host.vm.load_library(format!("#!lua name=lib\n{code}").as_bytes());
    loaded.map_err(|error| String::from_utf8(error.0).unwrap())
}

#[test]
fn functions_are_registered_in_both_ways_and_share_their_librarys_locals() {
    let mut host = host();
    let code = "local n = 0
        redis.log(redis.LOG_WARNING, 'loading')
        redis.register_function('count', function(keys, args) n = n + #keys * 10 + #args return math.abs(n) end)
        server.register_function{
            function_name = 'read', callback = function() return n end, description = 'd', flags = {'no-writes'}}";
    let Library { name, functions } = load(&mut host, code).unwrap();
    assert_eq!((&name[..], &functions[0].name[..], &functions[1].name[..]), (&b"lib"[..], &b"count"[..], &b"read"[..]));
    assert_eq!((functions[1].flags, functions[1].description.as_deref()), (Flags::NO_WRITES, Some(&b"d"[..])));
    assert_eq!(host.vm.take_load_logs(), [(Level::Warning, b"loading".to_vec())]);
    assert_eq!(host.run(functions[0].handle, &[b"k", b"a", b"b"], 1), ":12");
    assert_eq!(host.run(functions[1].handle, &[], 0), ":12");
}

#[test]
fn a_library_that_goes_wrong_is_refused() {
    let mut host = host();
    let missing = |name| format!("user_function:2: Script attempted to access nonexistent global variable '{name}'");
    for (code, error) in [
        ("local a = math", &missing("math")[..]),
        ("redis.call('words')", &missing("call")),
        ("a = 1", "user_function:2: Attempt to modify a readonly table"),
        ("redis.a = 1", "user_function:2: Attempt to modify a readonly table"),
        ("while true do end", "FUNCTION LOAD timeout"),
        ("redis.register_function()", "wrong number of arguments to redis.register_function"),
        ("redis.register_function(1, 2)", "second argument to redis.register_function must be a function"),
        ("redis.register_function{1}", "unknown argument given to redis.register_function"),
        ("redis.register_function{flags = {1}}", "unknown flag given"),
        ("redis.register_function{function_name = 'a'}", "redis.register_function must get a callback argument"),
        ("for i = 1, 2 do redis.register_function('a', function() end) end", "Function already exists in the library"),
    ] {
        assert_eq!(load(&mut host, code).unwrap_err(), format!("ERR Error registering functions: ERR {error}"));
    }
    assert_eq!(load(&mut host, "return 1").unwrap_err(), "ERR No functions registered");
    let error = "ERR Error compiling function: user_function:2: unexpected symbol near '+'";
    assert_eq!(load(&mut host, "+").unwrap_err(), error);
    assert!(load(&mut host, "redis.register_function('a', function() end)").is_ok());
}

#[test]
fn a_running_function_cannot_register_another() {
    let mut host = host();
    let code = "local r = redis r.register_function('a', function() r.register_function('b', type) end)";
    let handle = load(&mut host, code).unwrap().functions[0].handle;
    let error =
        "-ERR redis.register_function can only be called on FUNCTION LOAD command script: NAME, on @user_function:2.";
    assert_eq!(host.run(handle, &[], 0), error);
}

#[test]
fn a_shebang_must_name_the_library() {
    assert_eq!(library_name(b"#!LUA NAME=a_1\n").unwrap(), b"a_1");
    for (code, error) in [
        ("return 1", "ERR Missing library metadata"),
        ("#!lua name=a", "ERR Invalid library metadata"),
        ("#!lua\n", "ERR Library name was not given"),
        ("#!lua name=a name=b\n", "ERR Invalid metadata value, name argument was given multiple times"),
        ("#!lua foo=b\n", "ERR Invalid metadata value given: foo=b"),
        ("#! name=b\n", "ERR Engine '' not found"),
    ] {
        assert_eq!(library_name(code.as_bytes()).unwrap_err().0, error.as_bytes());
    }
}
