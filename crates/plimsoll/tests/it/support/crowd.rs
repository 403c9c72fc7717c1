//! Clients that work side by side.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use super::{Client, Server};

/// Calls each of `steps` over and over on a thread of its own, until it gives `None` or `act` has ended.
pub fn repeat_during<T>(steps: impl IntoIterator<Item: FnMut() -> Option<()> + Send>, act: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        // The senders are dropped by a panic too.
        let mut senders = Vec::new();
        for mut step in steps {
            let (sender, receiver) = mpsc::channel::<()>();
            senders.push(sender);
            scope.spawn(move || while receiver.try_recv() == Err(TryRecvError::Empty) && step().is_some() {});
        }
        act()
    })
}

impl Server {
    /// Runs `work` on `count` numbered connections at once. Until all have finished, and at least once, `meanwhile`
    /// is called over and over with a connection of its own.
    pub fn crowd(
        &self,
        count: usize,
        work: impl Fn(usize, &mut Client) + Sync,
        mut meanwhile: impl FnMut(&mut Client),
    ) {
        let (mut own, work) = (self.client(), &work);
        thread::scope(|scope| {
            let start = |(number, mut client)| scope.spawn(move || work(number, &mut client));
            let threads: Vec<_> = self.clients(count).into_iter().enumerate().map(start).collect();
            meanwhile(&mut own);
            while !threads.iter().all(|thread| thread.is_finished()) {
                meanwhile(&mut own);
            }
            threads.into_iter().for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        });
    }

    /// Connections that the server has taken in this order. Each goes to the worker that has the fewest.
    pub fn clients(&self, count: usize) -> Vec<Client> {
        let connect = |_| {
            let mut client = self.client();
            client.run("PING");
            client
        };
        (0..count).map(connect).collect()
    }
}
