//! A blocking client that sends what it is told and hides nothing of the reply.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;

use socket2::Socket;

use super::wait::PATIENCE;
use super::{Value, commands, words};

/// One connection. It reads both protocols, so `HELLO 3` is a command like any other.
pub struct Client {
    socket: BufReader<Socket>,
}

impl Client {
    pub fn tcp(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        Self::over(socket.into())
    }

    #[track_caller]
    pub fn unix(path: &Path) -> Self {
        Self::over(UnixStream::connect(path).expect("the server listens on the Unix socket").into()).unwrap()
    }

    fn over(socket: Socket) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket) })
    }

    /// Like [`Self::run`], for a command that must reply `OK`.
    #[track_caller]
    pub fn ok(&mut self, line: &str) {
        assert_eq!(self.run(line), Value::ok(), "{line}");
    }

    /// Pipelines the [`commands`] of `lines`, none of which may fail.
    #[track_caller]
    pub fn run_all(&mut self, lines: &str) -> Vec<Value> {
        let replies = self.pipeline(commands(lines));
        assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None, "{lines}");
        replies
    }

    /// Runs a command that must fail with an error that begins with `code`.
    #[track_caller]
    pub fn refused(&mut self, line: &str, code: &str) {
        let reply = self.run(line);
        assert!(matches!(&reply, Value::Error(text) if text.starts_with(code)), "{line} gave {reply:?}, not {code}");
    }

    /// The reply to a command, or `None` if the connection is lost.
    pub fn try_call(&mut self, command: &[Vec<u8>]) -> Option<Value> {
        self.send([command]).and_then(|_| self.try_read()).ok()?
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
        let mut count = 0;
        self.send_raw(&encode(commands.into_iter().inspect(|_| count += 1))).map(|()| count)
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

    /// Whether anything has arrived that has not been read. It does not wait.
    pub fn has_reply(&mut self) -> bool {
        self.socket.get_ref().set_nonblocking(true).unwrap();
        let has_reply = self.socket.fill_buf().is_ok_and(|bytes| !bytes.is_empty());
        self.socket.get_ref().set_nonblocking(false).unwrap();
        has_reply
    }

    /// Gives the server end-of-file, and stays to read.
    pub fn finish_sending(&mut self) {
        self.socket.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    /// Discards what arrives until the server closes the connection, and counts the bytes.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> usize {
        let mut count = 0;
        loop {
            let arrived = match self.socket.fill_buf() {
                Ok([]) => return count,
                Ok(bytes) => bytes.len(),
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return count,
                Err(error) => panic!("the server keeps the connection open: {error}"),
            };
            self.socket.consume(arrived);
            count += arrived;
        }
    }

    /// How many other connections have a `field` above zero in `CLIENT LIST`.
    #[track_caller]
    pub fn count_clients_with(&mut self, field: &str) -> usize {
        let own = format!("id={} ", self.run("CLIENT ID").int());
        let list = self.run("CLIENT LIST");
        let others = list.text().lines().filter(|line| !line.starts_with(&own));
        let pairs = others.flat_map(|line| line.split(' ')).filter_map(|pair| pair.split_once('='));
        pairs.filter(|&(name, value)| name == field && value != "0").count()
    }

    /// The bytes that count against `maxmemory`, by Redis's formula.
    #[track_caller]
    pub fn data_bytes(&mut self) -> u64 {
        let info = self.run("INFO memory");
        number_in(&info, "used_memory") - number_in(&info, "mem_not_counted_for_evict")
    }

    /// A field from any section of `INFO`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        field_in(&self.run("INFO everything"), field).map(str::to_owned)
    }

    #[track_caller]
    pub fn info_number(&mut self, field: &str) -> u64 {
        number_in(&self.run("INFO everything"), field)
    }
}

/// Commands as they travel, and as an append-only file holds them.
pub fn encode(commands: impl IntoIterator<Item: AsRef<[Vec<u8>]>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands {
        write!(bytes, "*{}\r\n", command.as_ref().len()).unwrap();
        for arg in command.as_ref() {
            write!(bytes, "${}\r\n", arg.len()).unwrap();
            bytes.extend_from_slice(arg);
            bytes.extend_from_slice(b"\r\n");
        }
    }
    bytes
}

fn field_in<'a>(info: &'a Value, field: &str) -> Option<&'a str> {
    info.text().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
}

#[track_caller]
fn number_in(info: &Value, field: &str) -> u64 {
    let text = field_in(info, field);
    let Some(Ok(number)) = text.map(str::parse) else { panic!("INFO gives {field} as {text:?}") };
    number
}
