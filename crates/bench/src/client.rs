//! A blocking client, for setting a server up and asking about its state.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::load::{PATIENCE, connect_loopback};
use crate::replies::ReplyCounter;
use crate::template::{Sizes, Template};

pub struct Client(TcpStream);

impl Client {
    pub fn connect(port: u16) -> Result<Client> {
        let stream = connect_loopback(port)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Client(stream))
    }

    /// Sends one command and returns its reply, still encoded. An error reply fails.
    pub fn call(&mut self, command: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.call_for_bytes(command)?).into_owned())
    }

    pub fn call_for_bytes(&mut self, command: &str) -> Result<Vec<u8>> {
        let mut request = Vec::new();
        Template::plain(command)?.write(&mut request);
        self.exchange(&request).with_context(|| command.to_owned())
    }

    /// Like `call`, for a command that is already encoded.
    pub fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        self.0.write_all(request)?;
        let deadline = Instant::now() + PATIENCE;
        let (mut counter, mut reply, mut buffer) = (ReplyCounter::default(), Vec::new(), [0; 4096]);
        loop {
            let length = self.0.read(&mut buffer)?;
            ensure!(length > 0, "the server closed the connection");
            reply.extend_from_slice(&buffer[..length]);
            if counter.feed(&buffer[..length])? > 0 {
                return Ok(reply);
            }
            ensure!(Instant::now() < deadline, "the reply did not end in time");
        }
    }

    /// Returns the script's digest.
    pub fn load_script(&mut self, script: &[u8]) -> Result<String> {
        let mut request = Vec::new();
        Template::with_literals("SCRIPT LOAD $it", 1, Sizes::Fixed(0), &[("it", script)])?.write(&mut request);
        let reply = String::from_utf8(self.exchange(&request)?)?;
        Ok(reply.lines().nth(1).context("SCRIPT LOAD gave no digest")?.to_owned())
    }

    pub fn into_stream(self) -> TcpStream {
        self.0
    }

    pub fn key_count(&mut self) -> Result<u64> {
        let reply = self.call("DBSIZE")?;
        reply.trim_start_matches(':').trim_end().parse().context("DBSIZE gave no number")
    }

    pub fn info_number(&mut self, name: &str) -> Result<u64> {
        self.number_in("default", name)
    }

    /// One section of `INFO` costs the server less than all.
    pub fn number_in(&mut self, section: &str, name: &str) -> Result<u64> {
        let info = self.call(&format!("INFO {section}"))?;
        field(&info, name).and_then(|value| value.parse().ok()).with_context(|| format!("INFO has no {name}"))
    }
}

/// The value on a `name: value` line, as `INFO` and the files of `/proc` write them.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let text = "# Stats\r\nevicted_keys_total:1\r\nevicted_keys:2\r\nmodel name\t: A: B\n";
        assert_eq!(field(text, "evicted_keys"), Some("2"));
        assert_eq!(field(text, "model name"), Some("A: B"));
        assert_eq!(field(text, "keys"), None);
    }
}
