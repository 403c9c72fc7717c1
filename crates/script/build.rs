//! Refuses to go on if LuaJIT was not built as the sandbox needs it.

/// A Lua error must jump over Rust frames, since unwinding through one aborts. Compiled code would never call the hook
/// that stops a script, and a foreign function interface has no place in a sandbox.
const NEEDED: [&str; 3] = ["-DLUAJIT_NO_UNWIND", "-DLUAJIT_DISABLE_JIT", "-DLUAJIT_DISABLE_FFI"];

fn main() {
    println!("cargo::rerun-if-env-changed=CCWARN");
    let flags = std::env::var("CCWARN").unwrap_or_default();
    if !NEEDED.iter().all(|needed| flags.contains(needed)) {
        println!(
            "cargo::error=LuaJIT needs CCWARN=\"{}\". Run `cargo clean`, and build from the top of the \
             repository, where .cargo/config.toml sets it.",
            NEEDED.join(" ")
        );
    }
}
