//! The replicas of this server: admitting them, and feeding their connections.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use resp::Reply;
use store::UnixMillis;
use tracing::info;

use super::{Position, State, Transfer};
use crate::client::{Client, Connection, REPLY_FLOOR, Status, Tie};
use crate::engine::Engine;
use crate::error::{Error, Outcome};
use crate::executor::Executor;
use crate::stats::Counter;

/// What a connection is given at a time, which is about what its socket is offered.
const PORTION: usize = 240 * 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Wanted {
    #[default]
    Stream,
    /// A snapshot and nothing after it.
    File,
    /// One without keys.
    Functions,
}

/// What a connection has said of itself with `REPLCONF`.
#[derive(Clone, Default)]
pub(crate) struct Introduction {
    pub host: Option<String>,
    pub port: u16,
    /// It takes a snapshot of unknown length.
    pub takes_mark: bool,
    /// It takes a new name for its history.
    pub takes_id: bool,
    pub wanted: Wanted,
}

pub(super) enum Stage {
    Waiting,
    /// It has been given so much of the transfer, if it has been told of it.
    Receiving(Arc<Transfer>, Option<u64>),
    /// It cannot tell the snapshot's end mark from the stream, until it has said that it has seen it.
    Loading,
    Online,
}

pub(super) struct Progress {
    pub stage: Stage,
    /// Of the next byte of the stream that it is to be given. It has none while it waits.
    pub offset: Option<u64>,
    /// The offsets that it has acknowledged: as run, and as synced to its append-only file.
    pub acked: u64,
    pub synced: Option<u64>,
    /// When it last acknowledged anything, or took all that it was offered of a snapshot.
    pub heard_at: UnixMillis,
    pub over_soft_limit: Option<UnixMillis>,
    pub owes_newline: bool,
}

pub(crate) struct Replica {
    pub(super) client: Arc<Client>,
    pub(super) introduction: Introduction,
    /// It sent `PSYNC` rather than `SYNC`.
    pub(super) is_modern: bool,
    pub(super) since: UnixMillis,
    /// This is locked after the replication's state, and before the journal.
    pub(super) progress: Mutex<Progress>,
    /// It has been given all that there is, and must be poked when there is more.
    pub(super) is_idle: AtomicBool,
}

impl Replica {
    pub(super) fn host(&self) -> &str {
        let of_peer =
            || self.client.peer.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        self.introduction.host.as_deref().unwrap_or_else(of_peer)
    }

    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.host().escape_debug(), self.introduction.port)
    }

    /// Writes some of what it is to be sent next. Returns whether there may be more.
    fn feed(&self, engine: &Engine, reply: &mut Reply, now: UnixMillis) -> Option<bool> {
        let progress = &mut *self.progress.lock();
        let owes_newline = std::mem::take(&mut progress.owes_newline);
        // Set first, so that whatever is added from now on is followed by a poke.
        self.is_idle.store(true, Relaxed);
        match &mut progress.stage {
            Stage::Waiting => progress.heard_at = now,
            Stage::Receiving(transfer, given) => {
                progress.heard_at = now;
                let given = given.get_or_insert_with(|| {
                    let Position { id, offset, .. } = &transfer.position;
                    self.is_modern.then(|| reply.status(&format!("FULLRESYNC {id} {offset}")));
                    0
                });
                let (from, is_last) = (*given, transfer.read(given, PORTION, reply));
                if is_last {
                    info!("The snapshot has been sent to the replica at {}", self.name());
                    progress.stage = if transfer.has_mark { Stage::Loading } else { Stage::Online };
                    return (self.introduction.wanted == Wanted::Stream).then_some(true);
                }
                if *given > 0 {
                    return Some(*given > from);
                }
            }
            Stage::Loading => return Some(false),
            Stage::Online => {
                let offset = progress.offset.as_mut()?;
                return engine.journal.with(|streams| {
                    let log = &streams.replicas.log;
                    *offset = (log.start()..=log.end())
                        .contains(offset)
                        .then(|| log.read(*offset, PORTION, |it| reply.encoded(it)))?;
                    Some(*offset < log.end())
                });
            }
        }
        // Until the snapshot begins, this shows that the server is alive.
        if owes_newline {
            reply.encoded(b"\n");
        }
        Some(false)
    }
}

impl State {
    /// Whether the log has all that follows a place that a replica has reached.
    fn can_continue(&self, engine: &Engine, id: &[u8], offset: u64) -> bool {
        let is_ours = id.eq_ignore_ascii_case(self.id.as_bytes())
            || self
                .former
                .as_ref()
                .is_some_and(|(former, end)| id.eq_ignore_ascii_case(former.as_bytes()) && offset <= *end);
        let is_kept = engine.journal.with(|it| (it.replicas.log.start()..=it.replicas.log.end()).contains(&offset));
        self.has_history && is_ours && is_kept
    }
}

impl Engine {
    /// Makes a replica of a connection. `reached` is what it gave with `PSYNC`: a history, and the number of the next
    /// byte that it wants, counted from one.
    pub(crate) fn admit_replica(
        &self,
        client: &Arc<Client>,
        introduction: Introduction,
        reached: Option<(&[u8], i64)>,
        reply: &mut Reply,
    ) -> Outcome<Arc<Replica>> {
        let now = self.host.now();
        let replica = self.replication.change(|state| {
            if state.upstream.is_some() && !state.is_linked() {
                return Err(Error::Said("NOMASTERLINK Can't SYNC while not connected with my master"));
            }
            if state.failover.is_some() {
                return Err(Error::Said("NOMASTERLINK Can't SYNC while failing over"));
            }
            let offset = reached.and_then(|(id, next)| {
                u64::try_from(next.checked_sub(1)?).ok().filter(|&offset| state.can_continue(self, id, offset))
            });
            if offset.is_some() {
                self.stats.count(Counter::PartialSyncs);
                reply.status(&if introduction.takes_id { format!("CONTINUE {}", state.id) } else { "CONTINUE".into() });
            } else {
                self.stats.count(Counter::FullSyncs);
                reached.filter(|(id, _)| *id != b"?").inspect(|_| self.stats.count(Counter::RefusedPartialSyncs));
                if !state.has_history && state.upstream.is_none() && introduction.wanted == Wanted::Stream {
                    let offset = self.journal.with(|streams| streams.replicas.log.end());
                    state.reset(self, Some(Position { id: crate::engine::random_id(), offset, db: 0 }));
                }
            }
            let stage = if offset.is_some() { Stage::Online } else { Stage::Waiting };
            let progress = Progress {
                stage,
                offset,
                acked: 0,
                synced: None,
                heard_at: now,
                over_soft_limit: None,
                owes_newline: false,
            };
            let replica = Arc::new(Replica {
                client: client.clone(),
                introduction,
                is_modern: reached.is_some(),
                since: now,
                progress: Mutex::new(progress),
                is_idle: AtomicBool::new(false),
            });
            match offset {
                Some(offset) => info!("The replica at {} goes on from offset {offset}", replica.name()),
                None => info!("The replica at {} needs a full sync", replica.name()),
            }
            if state.replicas.is_empty() {
                state.pinged_at = now;
            }
            state.replicas.push(replica.clone());
            Ok(replica)
        })?;
        client.set_tie(Tie::Replica);
        self.prompt_replication();
        self.prompt_saving();
        Ok(replica)
    }

    pub(crate) fn dismiss_replica(&self, replica: &Arc<Replica>) {
        info!("The connection with the replica at {} has ended", replica.name());
        self.replication.change(|state| state.replicas.retain(|other| !Arc::ptr_eq(other, replica)));
        // It lets go of the transfer.
        replica.progress.lock().stage = Stage::Loading;
        self.prompt_replication();
    }

    pub(crate) fn take_ack(&self, replica: &Replica, acked: u64, synced: Option<u64>) {
        let mut progress = replica.progress.lock();
        (progress.acked, progress.synced) = (progress.acked.max(acked), progress.synced.max(synced));
        progress.heard_at = self.host.now();
        if let Stage::Loading = progress.stage {
            progress.stage = Stage::Online;
        }
        drop(progress);
        if self.replication.lacks_replicas() {
            self.prompt_replication();
        }
        self.review_goals();
    }
}

impl Executor {
    #[inline(always)]
    pub fn has_replicas(&self) -> bool {
        self.engine.replication.has_replicas()
    }

    /// Gives a replica's connection more to send, if it is running out. Returns whether it has.
    pub fn top_up(&mut self, connection: &mut Connection) -> bool {
        let Some(replica) = connection.session.replica.clone() else { return false };
        // What it has sent is only run while it has little to be sent.
        let is_free =
            connection.status == Status::Idle || connection.status == Status::Runnable && !connection.input.has_more();
        if !is_free || !connection.reply.is_below(REPLY_FLOOR) {
            return false;
        }
        self.lend_reply_buffer(connection);
        self.limit_replies(connection);
        let before = connection.reply.len();
        match replica.feed(self.engine, &mut connection.reply, self.keys.now) {
            Some(true) => connection.wake(),
            Some(false) => {}
            None => connection.status = Status::Closing,
        }
        self.count(Counter::ReplicationOutputBytes, (connection.reply.len() - before) as u64);
        connection.reply.len() > before
    }
}
