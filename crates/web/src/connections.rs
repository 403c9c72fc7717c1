//! Accepting connections, on one thread. Each serves one request, within a deadline.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::{self, IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{io, thread};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::{runtime, time};
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use crate::routes::{MAX_LINKS, Site};
use crate::{Backend, Visitor};

/// A browser opens six.
const MAX_CONNECTIONS: usize = 128;
/// For the handshake, the request and the response together.
const PATIENCE: Duration = Duration::from_secs(15);
/// The request's line and headers. Other sites on the same host may have left long cookies.
const MAX_HEAD: usize = 32 * 1024;
/// How long to leave connections in the kernel's queue when it cannot give them a descriptor or memory.
const BACK_OFF: Duration = Duration::from_millis(100);
/// The descriptors that HTTP needs: its connections, both ends of its links, and its listeners and poller.
pub const FILES: u64 = (MAX_CONNECTIONS + 2 * MAX_LINKS + 24) as u64;

/// Serves these listeners, which must not block, for as long as the process lasts.
pub fn serve(listeners: Vec<net::TcpListener>, backend: Arc<dyn Backend>) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_LINKS)
        .thread_name("http")
        .build()?;
    let listeners = {
        let _within = runtime.enter();
        listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<_>>()?
    };
    let site = Arc::new(Site::new(backend));
    thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accept_all(listeners, site))).map(drop)
}

async fn accept_all(mut listeners: Vec<TcpListener>, site: Arc<Site>) {
    let mut open = Vec::<(IpAddr, JoinHandle<()>)>::new();
    loop {
        // A busy listener must not starve the others.
        listeners.rotate_left(1);
        let next =
            poll_fn(|cx| listeners.iter().map(|it| it.poll_accept(cx)).find(Poll::is_ready).unwrap_or(Poll::Pending));
        let (socket, address) = match next.await {
            Ok(accepted) => accepted,
            Err(error) => {
                debug!("Cannot accept an HTTP connection: {error}");
                time::sleep(BACK_OFF).await;
                continue;
            }
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let (_, task) = open.remove(least_deserving(&open));
            task.abort();
            // Its socket is closed once it has ended, in whichever way.
            let _ = task.await;
        }
        let site = site.clone();
        let task = tokio::spawn(async move {
            let outcome = time::timeout(PATIENCE, greet(socket, address, site)).await;
            if let Err(error) = outcome.unwrap_or_else(|late| Err(late.into())) {
                debug!("Closing the HTTP connection from {address}: {error}");
            }
        });
        open.push((address.ip(), task));
    }
}

/// The oldest connection of the address that has the most. It makes way for a newcomer, so that those who linger
/// cannot keep a scrape out.
fn least_deserving<T>(oldest_first: &[(IpAddr, T)]) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    oldest_first.iter().for_each(|(address, _)| *counts.entry(address).or_default() += 1);
    (0..oldest_first.len()).rev().max_by_key(|&at| counts[&oldest_first[at].0]).unwrap_or_default()
}

async fn greet(socket: TcpStream, address: SocketAddr, site: Arc<Site>) -> io::Result<()> {
    let visitor = Visitor { address, local_address: socket.local_addr()?, is_relayed: false, certificate: None };
    let Some(config) = site.backend.tls() else { return converse(Box::new(socket), visitor, site).await };
    let secured = TlsAcceptor::from(config).accept(socket).await?;
    let certificate = secured.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
    converse(Box::new(secured), Visitor { certificate, ..visitor }, site).await
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn converse(stream: Box<dyn Stream>, visitor: Visitor, site: Arc<Site>) -> io::Result<()> {
    let service = service_fn(|request| {
        let response = site.clone().respond(request.into_parts().0, visitor.clone());
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).header_read_timeout(None).max_buf_size(MAX_HEAD);
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_of_the_greediest_address_makes_way() {
        let from = |hosts: &[u8]| hosts.iter().map(|&host| (IpAddr::from([127, 0, 0, host]), ())).collect::<Vec<_>>();
        assert_eq!(least_deserving(&from(&[1, 2, 3, 2])), 1);
        assert_eq!(least_deserving(&from(&[1, 2, 3])), 0);
    }
}
