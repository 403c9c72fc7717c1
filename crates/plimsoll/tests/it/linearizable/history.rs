//! What clients asked and were told, and whether any one order of it all explains the replies.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use todc_utils::specifications::Specification;
use todc_utils::{Action, History, WGLChecker};

use super::model::Model;
use crate::support::Value;

/// The clients that share some keys. The search for an order is exponential in their number.
pub const TEAM: usize = 6;
/// A report shows the requests that ended within so many moments of the one that is unexplained.
const CONTEXT: u64 = 150;

/// A place in the order of all threads' events, and the time by the clock that the server reads.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub order: u64,
    pub millis: i64,
}

impl Moment {
    pub fn now() -> Moment {
        static ORDER: AtomicU64 = AtomicU64::new(0);
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        Moment { order: ORDER.fetch_add(1, SeqCst), millis }
    }
}

/// Commands that must have taken effect at one instant between two moments.
#[derive(Clone, Debug)]
pub struct Request {
    pub commands: Vec<String>,
    pub replies: Vec<Value>,
    pub began: Moment,
    pub ended: Moment,
    /// How it was sent, for the report.
    pub manner: String,
}

#[derive(Debug)]
struct Operation<'a> {
    request: &'a Request,
    client: usize,
    /// How many of its client's requests come before it. In a pipeline, time alone does not tell.
    place: usize,
    commands: Vec<Vec<&'a str>>,
    deadlines: Vec<i64>,
    is_ever_explained: Cell<bool>,
}

impl<'a> Operation<'a> {
    fn new(request: &'a Request, client: usize, place: usize) -> Operation<'a> {
        let commands: Vec<Vec<_>> = request.commands.iter().map(|command| command.split(' ').collect()).collect();
        let numbers = commands.iter().flatten().filter_map(|word| word.parse().ok());
        let deadlines = numbers.filter(|&number| number >= request.began.millis).collect();
        Operation { request, client, place, commands, deadlines, is_ever_explained: Cell::new(false) }
    }

    /// What it may have left behind if it ran no earlier than `clock`, each with the time at which it did so.
    fn outcomes(&self, model: &Model, clock: i64) -> impl Iterator<Item = (Model, i64)> {
        let Request { began, ended, replies, .. } = self.request;
        // Only the coming or the passing of a deadline makes a later time differ from the earliest.
        let earliest = clock.max(began.millis);
        let later = model.deadlines().chain(self.deadlines.iter().copied()).flat_map(|it| [it, it + 1]);
        let times: BTreeSet<_> = later.filter(|&time| time > earliest).chain([earliest]).collect();
        times.into_iter().filter(|&time| time <= ended.millis).filter_map(move |now| {
            let mut model = model.clone();
            model.expire(now);
            let agrees = self.commands.iter().zip(replies).all(|(command, reply)| model.run(command, now) == *reply);
            (agrees && replies.len() == self.commands.len()).then_some((model, now))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    /// Replies do not always tell whether a key has expired yet. So these are all that the data may be, each with the
    /// least that the clock may show.
    possible: BTreeMap<Model, i64>,
    done: [usize; TEAM],
}

struct OneAtATime<'a>(PhantomData<&'a ()>);

impl<'a> Specification for OneAtATime<'a> {
    type State = State;
    type Operation = &'a Operation<'a>;

    fn init() -> State {
        State { possible: [(Model::default(), 0)].into(), done: [0; TEAM] }
    }

    fn apply(operation: &Self::Operation, state: &State) -> (bool, State) {
        let mut next = State { possible: BTreeMap::new(), done: state.done };
        if state.done[operation.client] == operation.place {
            next.done[operation.client] += 1;
            for (model, now) in state.possible.iter().flat_map(|(it, &clock)| operation.outcomes(it, clock)) {
                next.possible.entry(model).and_modify(|clock| *clock = now.min(*clock)).or_insert(now);
                operation.is_ever_explained.set(true);
            }
        }
        (!next.possible.is_empty(), next)
    }
}

/// Takes each client's requests, on keys that were absent before. An error shows where the search got stuck.
pub fn check(clients: &[Vec<Request>]) -> Result<(), String> {
    let mut operations = Vec::new();
    for (client, requests) in clients.iter().enumerate() {
        operations.extend(requests.iter().enumerate().map(|(place, request)| Operation::new(request, client, place)));
    }
    operations.sort_by_key(|it| it.request.ended.order);
    let mut events = Vec::new();
    for it in &operations {
        events.push((it.request.began.order, (it.client, Action::Call(it))));
        events.push((it.request.ended.order, (it.client, Action::Response(it))));
    }
    events.sort_by_key(|&(order, _)| order);
    let history = History::from_actions(events.into_iter().map(|(_, event)| event).collect());
    if WGLChecker::<OneAtATime<'_>>::is_linearizable(history) { Ok(()) } else { Err(report(&operations)) }
}

fn report(operations: &[Operation<'_>]) -> String {
    let stuck = operations.iter().find(|it| !it.is_ever_explained.get()).or(operations.last()).unwrap().request.ended;
    let is_near =
        |it: &&Operation<'_>| it.request.began.order < stuck.order && it.request.ended.order + CONTEXT > stuck.order;
    let line =
        |Operation { request: Request { commands, replies, began, ended, manner }, client, .. }: &Operation<'_>| {
            let mark = if ended.order == stuck.order { '>' } else { ' ' };
            let (order, millis) = (began.order..ended.order, began.millis..=ended.millis);
            format!("{mark} {order:?} at {millis:?}, client {client}, {manner}: {commands:?} gave {replies:?}\n")
        };
    operations.iter().filter(is_near).map(line).collect()
}
