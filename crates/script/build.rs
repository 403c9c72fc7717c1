//! Builds LuaJIT as the sandbox needs it, which `mlua-sys` has no way to ask for.

/// A Lua error must jump over Rust frames, since unwinding through one aborts. Compiled code would never call the hook
/// that stops a script, and a foreign function interface has no place in a sandbox.
const FLAGS: &str = "-DLUAJIT_NO_UNWIND -DLUAJIT_DISABLE_JIT -DLUAJIT_DISABLE_FFI";

#[allow(unsafe_code)]
fn main() {
    // LuaJIT's makefile gives this variable to both its generator and its library, and `luajit-src` leaves it alone.
    // SAFETY: The process has one thread.
    unsafe { std::env::set_var("CCWARN", FLAGS) };
    luajit_src::Build::new().build().print_cargo_metadata();
}
