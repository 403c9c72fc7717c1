//! A blocking client that sends what it is told and hides nothing of the reply.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use super::{Value, words};

/// Turns a hung server into a failed test. No healthy wait comes near it.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

trait Socket: Read + Write + Send {}
impl<T: Read + Write + Send> Socket for T {}

/// One connection. It reads both protocols, so `HELLO 3` is a command like any other.
pub struct Client {
    socket: BufReader<Box<dyn Socket>>,
}

impl Client {
    pub fn tcp(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(Box::new(socket)) })
    }

    #[track_caller]
    pub fn unix(path: &Path) -> Self {
        let socket = UnixStream::connect(path).expect("the server listens on the Unix socket");
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { socket: BufReader::new(Box::new(socket)) }
    }

    /// Calls the command that `line` spells, split at spaces.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.call(&words(line))
    }

    #[track_caller]
    pub fn call(&mut self, command: &[Vec<u8>]) -> Value {
        self.pipeline([command]).remove(0)
    }

    /// Writes every command before it reads any reply, as most clients do.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item: AsRef<[Vec<u8>]>>) -> Vec<Value> {
        let count = self.send(commands).expect("the server takes the commands");
        (0..count).map(|_| self.read()).collect()
    }

    /// Writes the commands without waiting for their replies, and counts them.
    pub fn send(&mut self, commands: impl IntoIterator<Item: AsRef<[Vec<u8>]>>) -> io::Result<usize> {
        let (mut bytes, mut count) = (Vec::new(), 0);
        for command in commands {
            write!(bytes, "*{}\r\n", command.as_ref().len())?;
            for arg in command.as_ref() {
                write!(bytes, "${}\r\n", arg.len())?;
                bytes.extend_from_slice(arg);
                bytes.extend_from_slice(b"\r\n");
            }
            count += 1;
        }
        self.send_raw(&bytes).map(|()| count)
    }

    pub fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.get_mut().write_all(bytes)
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("the server replies").expect("the connection stays open")
    }

    /// The next reply, or `None` once the server has closed the connection.
    pub fn try_read(&mut self) -> io::Result<Option<Value>> {
        match Value::read(&mut self.socket) {
            Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// A field from any section of `INFO`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.run("INFO everything");
        info.text().lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    #[track_caller]
    pub fn info_number(&mut self, field: &str) -> u64 {
        let text = self.info(field);
        let Some(Ok(number)) = text.as_deref().map(str::parse) else { panic!("INFO gives {field} as {text:?}") };
        number
    }
}
