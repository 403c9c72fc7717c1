//! The connection to the server, and its replies.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, ConnectionLike, IntoConnectionInfo, Pipeline, ProtocolVersion,
    TlsCertificates, Value,
};

use super::{Failure, Options};

/// By this the doctor knows its own connections and slow commands.
pub const OWN_NAME: &str = "plimsoll-doctor";

/// Nothing that it gives out holds the password.
#[derive(Clone)]
pub struct Target(Client);

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    fs::read(path).map_err(|cause| Failure::Said(format!("cannot read {}: {cause}", path.display())))
}

impl Target {
    pub fn new(options: &Options) -> Result<Target, Failure> {
        const FORMS: &str = "the URL must be redis://[user[:password]@]host[:port], rediss://... or unix:///path, \
                             with any of / ? # in a password percent-encoded";
        // Such a character ends the host early, and the start of the password would be taken for an address.
        let url = redis::parse_redis_url(&options.url).filter(|url| {
            url.fragment().is_none() && !(url.has_host() && url.query().is_some_and(|query| query.contains('@')))
        });
        let info = url.and_then(|url| url.into_connection_info().ok()).ok_or_else(|| Failure::Said(FORMS.into()))?;
        let or_variable =
            |given: Option<&str>, name| given.map(String::from).or(env::var(name).ok()).filter(|it| !it.is_empty());
        let mut login =
            info.redis_settings().clone().set_db(0).set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
        let (user, password) =
            (or_variable(login.username(), "PLIMSOLL_USER"), or_variable(login.password(), "REDISCLI_AUTH"));
        if user.is_some() || password.is_some() {
            login = login.set_password(password.unwrap_or_default());
        }
        let info = info.set_redis_settings(user.into_iter().fold(login, |login, user| login.set_username(user)));
        if options.cacert.is_none() && options.cert.is_none() {
            return Ok(Target(Client::open(info)?));
        } else if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            return Err(Failure::Said("certificates need a rediss:// URL".into()));
        }
        let [root_cert, cert, key] = [&options.cacert, &options.cert, &options.key]
            .map(|path: &Option<PathBuf>| path.as_deref().map(read).transpose());
        let client_tls = cert?.zip(key?).map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let client = Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: root_cert? })?;
        let (info, mut address) = (client.get_connection_info(), client.get_connection_info().addr().clone());
        address.set_danger_accept_invalid_hostnames(options.any_host_name);
        Ok(Target(Client::open(info.clone().set_addr(address))?))
    }

    pub fn address(&self) -> String {
        self.0.get_connection_info().addr().to_string()
    }

    /// A server's error may quote the command that it refuses.
    pub fn explain(&self, failure: &Failure) -> String {
        let password = self.0.get_connection_info().redis_settings().password().filter(|it| !it.is_empty());
        let cause = password.iter().fold(failure.to_string(), |cause, password| cause.replace(password, "<password>"));
        format!("cannot examine {}: {cause}", self.address())
    }

    pub fn connect(&self, timeout: Duration) -> Result<Link, Failure> {
        let connection = self.0.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(timeout))?;
        Ok(Link { connection, unseen: Vec::new() })
    }
}

pub struct Link {
    connection: Connection,
    /// What the report could not take into account, and why.
    pub unseen: Vec<String>,
}

impl Link {
    /// One reply for each command, which may be an error.
    pub fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>, Failure> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.connection.req_packed_commands(&commands.get_packed_pipeline(), 0, commands.len())?)
    }

    /// The reply, or the words in which the server refuses.
    pub fn call(&mut self, words: &[&str]) -> Result<Result<Value, String>, Failure> {
        Ok(match self.connection.req_command(redis::cmd(words[0]).arg(&words[1..]))? {
            Value::ServerError(error) => Err(format!("{} {}", error.code(), error.details().unwrap_or_default())),
            reply => Ok(reply),
        })
    }

    /// The same for a command that the report can do without, at the loss of `what`.
    pub fn ask(&mut self, words: &[&str], what: &str) -> Result<Option<Value>, Failure> {
        let reply = self.call(words)?;
        Ok(reply.map_err(|refusal| self.miss(format!("{what}: {} gave {refusal}", words[0]))).ok())
    }

    pub fn miss(&mut self, what: String) {
        if !self.unseen.contains(&what) {
            self.unseen.push(what);
        }
    }
}

/// Of any kind of string. Anything else has none.
pub fn bytes(value: &Value) -> &[u8] {
    match value {
        Value::BulkString(bytes) => bytes,
        Value::SimpleString(text) => text.as_bytes(),
        _ => &[],
    }
}

pub fn text(value: &Value) -> String {
    String::from_utf8_lossy(bytes(value)).into_owned()
}

pub fn count(value: &Value) -> Option<u64> {
    if let Value::Int(number) = value { (*number).try_into().ok() } else { None }
}

pub fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    map.as_map_iter()?.find(|(other, _)| bytes(other) == name.as_bytes()).map(|(_, value)| value)
}
