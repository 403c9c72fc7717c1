//! One connection's TLS state. It holds a buffer only while a record is half received or half sent.

use std::{io, mem};

use config::CertificateUser;
use resp::Reply;
use rustls::InvalidMessage;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus, WriteTraffic};
use tracing::debug;

use super::{Setup, verifier};

/// The most plaintext in a record.
const RECORD: usize = 16 * 1024;
/// The most that is encrypted in a turn, and so the most ciphertext that a slow reader leaves with its session. The
/// replies of a turn that ended at the engine's floor still fit.
const MAX_ENCRYPTED: usize = 5 * RECORD;
/// Room for the headers and tags of that many records, and for a change of keys or an alert.
const OVERHEAD: usize = 512;
/// The most input that can be waiting for more: a record, or a handshake message with a long chain of certificates.
const MAX_PARTIAL: usize = 24 * 1024;
/// What the library allocates for keys and secrets.
const KEYS_MEMORY: usize = 2048;

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("it sent something other than TLS")]
    NotTls,
    #[error("it sent a handshake message of over {MAX_PARTIAL} bytes")]
    TooLong,
    #[error(transparent)]
    Protocol(rustls::Error),
}

/// Ciphertext on its way out. The library writes into a slice, so the room is kept initialised.
#[derive(Default)]
pub(super) struct Outbox {
    pub bytes: Vec<u8>,
    pub len: usize,
    /// Short pieces of a reply, which share a record.
    gathered: Vec<u8>,
}

pub struct Session {
    tls: UnbufferedServerConnection,
    address: String,
    user: CertificateUser,
    /// Input that the library cannot use until more has come.
    partial: Vec<u8>,
    /// Ciphertext that the socket has yet to take.
    pub(super) unsent: Vec<u8>,
    /// How much of the reply is encrypted. It counts as sent only once all its ciphertext is.
    pub(super) encrypted: usize,
    /// The socket takes no more for now.
    pub(super) blocked: bool,
    has_ended: bool,
    has_failed: bool,
}

impl Session {
    pub(super) fn new(setup: Setup, address: String) -> Result<Session, rustls::Error> {
        Ok(Session {
            tls: UnbufferedServerConnection::new(setup.config)?,
            address,
            user: setup.user,
            partial: Vec::new(),
            unsent: Vec::new(),
            encrypted: 0,
            blocked: false,
            has_ended: false,
            has_failed: false,
        })
    }

    pub(super) fn is_established(&self) -> bool {
        !self.tls.is_handshaking() && !self.has_failed
    }

    /// Whether the peer has said that it will send no more.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn is_within_a_record(&self) -> bool {
        !self.partial.is_empty()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// The user whom the peer's certificate names, if the settings ask for that.
    pub(super) fn user(&self) -> Option<Vec<u8>> {
        verifier::user_in(self.tls.peer_certificates()?.first()?, self.user)
    }

    pub fn memory(&self) -> usize {
        let certificates: usize = self.tls.peer_certificates().unwrap_or_default().iter().map(|der| der.len()).sum();
        size_of::<Session>() + KEYS_MEMORY + certificates + self.partial.capacity() + self.unsent.capacity()
    }

    /// Decrypts what has arrived, in place unless it continues a record.
    pub(super) fn receive(&mut self, bytes: &mut [u8], deliver: impl FnMut(&[u8])) {
        if self.has_ended || self.has_failed {
            return;
        }
        let outcome = if self.partial.is_empty() {
            self.advance(bytes, deliver).map(|used| self.partial.extend_from_slice(&bytes[used..]))
        } else {
            let mut joined = mem::take(&mut self.partial);
            joined.reserve_exact(bytes.len());
            joined.extend_from_slice(bytes);
            let used = self.advance(&mut joined, deliver);
            used.map(|used| self.partial = if used == 0 { joined } else { joined[used..].to_vec() })
        };
        if self.has_ended {
            self.partial = Vec::new();
        }
        if let Err(fault) = outcome.and(if self.partial.len() > MAX_PARTIAL { Err(Fault::TooLong) } else { Ok(()) }) {
            debug!("Closing the TLS connection from {}: {fault}", self.address);
            (self.has_failed, self.partial) = (true, Vec::new());
        }
    }

    /// Runs the library until it needs more input. Returns how much it is done with.
    fn advance(&mut self, input: &mut [u8], mut deliver: impl FnMut(&[u8])) -> Result<usize, Fault> {
        let (mut used, mut fault) = (0, None);
        // After a fault, only the alert that tells the peer of it is fetched.
        while fault.is_none() || self.tls.wants_write() {
            let UnbufferedStatus { discard, state } = self.tls.process_tls_records(&mut input[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(Ok(record)) = traffic.next_record() {
                        deliver(record.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut message)) => {
                    if let Err(EncodeError::InsufficientSize(needed)) = message.encode(&mut []) {
                        let start = self.unsent.len();
                        self.unsent.resize(start + needed.required_size, 0);
                        message.encode(&mut self.unsent[start..]).expect("there is the room that it asked for");
                    }
                }
                Ok(ConnectionState::TransmitTlsData(transmission)) => transmission.done(),
                Ok(ConnectionState::PeerClosed) => self.has_ended = true,
                Ok(_) => break,
                Err(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => fault = Some(Fault::NotTls),
                Err(error) => fault = Some(Fault::Protocol(error)),
            }
        }
        fault.map_or(Ok(used), Err)
    }

    fn writer(&mut self) -> io::Result<WriteTraffic<'_, ServerConnectionData>> {
        // All input has been dealt with, so this discards none.
        match (!self.has_failed).then(|| self.tls.process_tls_records(&mut self.partial).state) {
            Some(Ok(ConnectionState::WriteTraffic(writer))) => Ok(writer),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    /// Encrypts the start of a reply, in as few records as it can.
    pub(super) fn encrypt(&mut self, reply: &Reply, outbox: &mut Outbox) -> io::Result<()> {
        let Outbox { bytes, len, gathered } = outbox;
        bytes.resize(bytes.len().max(*len + reply.len().min(MAX_ENCRYPTED) + OVERHEAD), 0);
        let (mut writer, mut room) = (self.writer()?, MAX_ENCRYPTED);
        let mut seal = |plain: &[u8]| writer.encrypt(plain, &mut bytes[*len..]).map(|count| *len += count);
        if let Some(plain) = reply.contiguous().filter(|plain| plain.len() <= room) {
            room -= plain.len();
            seal(plain).map_err(io::Error::other)?;
        } else {
            gathered.clear();
            for mut piece in reply.unsent() {
                while !piece.is_empty() && room > 0 {
                    let (head, rest) = piece.split_at(piece.len().min(RECORD - gathered.len()));
                    (piece, room) = (rest, room - head.len());
                    if head.len() == RECORD {
                        seal(head).map_err(io::Error::other)?;
                    } else {
                        gathered.extend_from_slice(head);
                    }
                    if gathered.len() == RECORD {
                        seal(gathered).map_err(io::Error::other)?;
                        gathered.clear();
                    }
                }
                if room == 0 {
                    break;
                }
            }
            seal(gathered).map_err(io::Error::other)?;
        }
        self.encrypted = MAX_ENCRYPTED - room;
        Ok(())
    }

    /// Adds `close_notify` to what is unsent, by which the peer knows that nothing was cut off.
    pub(super) fn say_goodbye(&mut self) {
        let mut alert = [0; OVERHEAD];
        if let Ok(Ok(len)) = self.writer().map(|mut writer| writer.queue_close_notify(&mut alert)) {
            self.unsent.extend_from_slice(&alert[..len]);
        }
    }
}
