//! The dashboard, the metrics and the health check.

mod access;
mod browser;
mod limits;
mod metrics;

use std::io::{self, Read, Write};

use data_encoding::BASE64;

use crate::support::{Port, Server};
use crate::tls::client::socket_to;

/// A server with an HTTP port.
struct Site {
    server: Server,
    port: Port,
}

#[derive(Debug)]
struct Response {
    status: u16,
    head: String,
    body: String,
}

impl Site {
    #[track_caller]
    fn with(flags: &str) -> Site {
        let port = Port::claim();
        Site { server: Server::with(&format!("--http-port {} {flags}", port.number)), port }
    }

    #[track_caller]
    fn send(&self, request: &str) -> Response {
        exchange(socket_to(self.port.number), request).unwrap()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Response {
        self.send(&request(path, None))
    }

    /// `login` is a name and a password, with a colon between them.
    #[track_caller]
    fn get_as(&self, login: &str, path: &str) -> Response {
        self.send(&request(path, Some(login)))
    }
}

fn request(path: &str, login: Option<&str>) -> String {
    let header = login.map(|login| format!("Authorization: Basic {}\r\n", BASE64.encode(login.as_bytes())));
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{}\r\n", header.unwrap_or_default())
}

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<Response> {
    let mut text = String::new();
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::InvalidData)?;
    Ok(Response { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() })
}

impl Response {
    #[track_caller]
    fn has(&self, status: u16, text: &str) -> &Response {
        assert!(self.status == status && self.body.contains(text), "expected {status} with {text:?}, got {self:?}");
        self
    }

    /// The value of a series of `/metrics`, named without the prefix.
    fn series(&self, name: &str) -> Option<f64> {
        let start = format!("plimsoll_{name} ");
        self.body.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
    }
}
