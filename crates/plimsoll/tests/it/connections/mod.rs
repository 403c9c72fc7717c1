//! A connection's life and limits, on each way of doing I/O.

use crate::support::Server;

/// Makes a test for each backend from functions that take one.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {
        mod epoll {
            $(#[test] fn $test() { super::$test(super::Backend("--io-backend epoll")) })*
        }
        mod default_backend {
            $(#[test] fn $test() { super::$test(super::Backend("")) })*
        }
    };
}

mod limits;
mod traffic;

/// The flags that choose a backend.
struct Backend(&'static str);

impl Backend {
    #[track_caller]
    fn server(&self, flags: &str) -> Server {
        Server::with(&format!("{} {flags}", self.0))
    }
}
