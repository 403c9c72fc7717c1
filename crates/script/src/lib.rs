//! The Lua sandbox and its libraries.
