//! A connection's life and limits, on each way of doing I/O.

use crate::support::Server;

/// Makes a test for each backend from functions that take one.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {
        mod epoll {
            $(#[test] fn $test() { super::$test($crate::connections::Backend("--io-backend epoll")) })*
        }
        mod default_backend {
            $(#[test] fn $test() { super::$test($crate::connections::Backend("")) })*
        }
    };
}

pub(crate) use on_each_backend;

mod guests;
mod limits;
mod newcomers;
mod traffic;

/// The flags that choose a backend.
pub struct Backend(pub &'static str);

impl Backend {
    #[track_caller]
    pub fn server(&self, flags: &str) -> Server {
        Server::with(&format!("{} {flags}", self.0))
    }
}
