//! A blocking client on rustls.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

pub struct TlsClient(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

pub fn socket_to(port: u16) -> TcpStream {
    let (socket, patience) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), Some(Duration::from_secs(60)));
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(patience).unwrap();
    socket.set_write_timeout(patience).unwrap();
    socket
}

pub fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

impl TlsClient {
    /// The handshake is done along with the first command.
    pub fn connect(port: u16, config: Arc<ClientConfig>) -> TlsClient {
        let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        TlsClient(BufReader::new(StreamOwned::new(tls, socket_to(port))))
    }

    pub fn tls(&mut self) -> &mut ClientConnection {
        &mut self.0.get_mut().conn
    }

    pub fn socket(&mut self) -> &mut TcpStream {
        &mut self.0.get_mut().sock
    }

    /// Once the handshake is done, it reads nothing, however long the writing takes.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().flush().unwrap();
        for piece in bytes.as_ref().chunks(1 << 20) {
            let records = self.encrypt(piece);
            self.socket().write_all(&records).unwrap();
        }
    }

    /// The records for these bytes, and any that the library had waiting, which the caller must send.
    pub fn encrypt(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut records = Vec::new();
        self.tls().set_buffer_limit(None);
        self.tls().writer().write_all(bytes).unwrap();
        while self.tls().wants_write() {
            self.tls().write_tls(&mut records).unwrap();
        }
        records
    }

    /// Sends an inline command, and gives the first line of its reply.
    pub fn try_run(&mut self, command: &str) -> io::Result<String> {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.trim_end().to_owned())
    }

    pub fn is_served(&mut self) -> bool {
        self.try_run("PING").is_ok_and(|reply| reply == "+PONG")
    }

    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let mut arrived = vec![0; expected.as_ref().len()];
        self.0.read_exact(&mut arrived).unwrap();
        assert!(arrived == expected.as_ref(), "got {}", arrived[..arrived.len().min(200)].escape_ascii());
    }

    /// All that is left. It must end with `close_notify`.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).unwrap();
        rest
    }
}
