//! Listening sockets.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use config::Settings;
use engine::Peer;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};
use tracing::{info, warn};

use crate::StartError;

pub struct Listener {
    pub socket: Socket,
    pub is_tls: bool,
    /// A Unix socket's file, which is removed with it.
    path: Option<PathBuf>,
}

fn backlog(settings: &Settings) -> i32 {
    settings.tcp_backlog.try_into().unwrap_or(i32::MAX)
}

/// Listens on a port of each address, unless it is zero. `purpose` ends the line in the log.
fn bind_port(settings: &Settings, port: u16, is_tls: bool, purpose: &str) -> Result<Vec<Listener>, StartError> {
    let mut listeners = Vec::new();
    for bind in settings.bind.iter().filter(|_| port != 0) {
        let address = SocketAddr::new(bind.ip, port);
        match Listener::tcp(address, is_tls, backlog(settings)) {
            Ok(listener) => {
                info!("Listening on {address}{}{purpose}", if is_tls { " with TLS" } else { "" });
                listeners.push(listener);
            }
            Err(cause) if bind.optional && is_absent(&cause) => warn!("Not listening on {address}: {cause}"),
            Err(cause) => return Err(StartError::Listen { address: address.to_string(), cause }),
        }
    }
    Ok(listeners)
}

pub fn bind_http(settings: &Settings) -> Result<Vec<Listener>, StartError> {
    let is_tls_only = settings.port == 0 && settings.tls_port != 0;
    let listeners = bind_port(settings, settings.http_port, is_tls_only, " for HTTP")?;
    if listeners.is_empty() && settings.http_port != 0 { Err(StartError::NoHttpListener) } else { Ok(listeners) }
}

pub fn bind_all(settings: &Settings) -> Result<Vec<Listener>, StartError> {
    let mut listeners = bind_port(settings, settings.port, false, "")?;
    listeners.extend(bind_port(settings, settings.tls_port, true, "")?);
    if let Some(path) = &settings.unixsocket {
        let listener = Listener::unix(path, settings.unixsocketperm, backlog(settings));
        listeners.push(listener.map_err(|cause| StartError::Listen { address: path.display().to_string(), cause })?);
        info!("Listening on {}", path.display());
    }
    if listeners.is_empty() { Err(StartError::NoListener) } else { Ok(listeners) }
}

pub fn is_local(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Whether the machine lacks the address or its protocol, as opposed to the port being taken.
fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::PROTONOSUPPORT))
}

impl Listener {
    fn tcp(address: SocketAddr, is_tls: bool, backlog: i32) -> io::Result<Listener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit this.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(backlog)?;
        Ok(Listener { socket, is_tls, path: None })
    }

    fn unix(path: &Path, mode: u32, backlog: i32) -> io::Result<Listener> {
        // A server that was killed leaves its socket's file behind. Any other kind of file is somebody's, and stays.
        if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket()) {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        let listener = Listener { socket, is_tls: false, path: Some(path.into()) };
        if mode != 0 {
            fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
        }
        listener.socket.listen(backlog)?;
        Ok(listener)
    }

    pub fn accept(&self) -> io::Result<(Socket, Peer)> {
        let (socket, address) = self.socket.accept()?;
        socket.set_nonblocking(true)?;
        let spell = |address: Option<SocketAddr>| match (address, &self.path) {
            (Some(address), _) => address.to_string(),
            (None, path) => format!("{}:0", path.as_deref().unwrap_or(Path::new("")).display()),
        };
        let peer = Peer {
            address: spell(address.as_socket()),
            local_address: spell(socket.local_addr()?.as_socket()),
            descriptor: socket.as_raw_fd(),
            is_unix: self.path.is_some(),
            is_local: address.as_socket().is_none_or(is_local),
        };
        Ok((socket, peer))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.path.as_ref().map(fs::remove_file) {
            warn!("Cannot remove the Unix socket: {error}");
        }
    }
}
