//! Describing connections, and closing them.

use std::sync::Arc;

use resp::Args;
use store::UnixMillis;

use crate::acl::Acl;
use crate::client::{Client, Tie};
use crate::commands::arguments::is;
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome, excerpt};

const LINES_PER_STEP: usize = 32;

pub(super) fn info(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    describe_all(cx, vec![cx.session.client.clone()]);
    Ok(())
}

pub(super) fn list(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let all = cx.engine.clients.all();
    let chosen = match args.get(2) {
        None => all,
        Some(filter) if is(filter, "type") && args.len() == 4 => {
            let kind = Kind::parse(&args[3])?;
            all.into_iter().filter(|client| Kind::of(client) == kind).collect()
        }
        Some(filter) if is(filter, "id") && args.len() > 3 => {
            let mut chosen = Vec::new();
            for word in args.skip(3).iter() {
                let id = resp::parse_i64(word).ok_or(Error::Said("ERR Invalid client ID"))?;
                chosen.extend(all.binary_search_by_key(&id, |client| client.id as i64).map(|at| all[at].clone()));
            }
            chosen
        }
        Some(_) => return Err(Error::Syntax),
    };
    describe_all(cx, chosen);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Monitors too.
    Normal,
    Subscriber,
    Tied(Tie),
}

impl Kind {
    fn parse(word: &[u8]) -> Outcome<Kind> {
        match word {
            _ if is(word, "normal") => Ok(Kind::Normal),
            _ if is(word, "pubsub") => Ok(Kind::Subscriber),
            _ if is(word, "master") => Ok(Kind::Tied(Tie::Primary)),
            _ if is(word, "replica") || is(word, "slave") => Ok(Kind::Tied(Tie::Replica)),
            _ => Err(Error::quoting(&[b"ERR Unknown client type '", excerpt(word, usize::MAX), b"'"])),
        }
    }

    fn of(client: &Client) -> Kind {
        client.tie().map_or(if client.is_subscribed() { Kind::Subscriber } else { Kind::Normal }, Kind::Tied)
    }
}

fn describe_all(cx: &mut Context<'_>, clients: Vec<Arc<Client>>) {
    cx.session.publish(cx.reply);
    cx.defer(Listing { clients: clients.into_iter(), text: String::new() });
}

/// Ten thousand connections take too long to describe in one turn.
struct Listing {
    clients: std::vec::IntoIter<Arc<Client>>,
    text: String,
}

impl Job for Listing {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        self.clients.by_ref().take(LINES_PER_STEP).for_each(|client| client.describe(cx.keys.now, &mut self.text));
        if self.clients.len() > 0 {
            return Step::More;
        }
        cx.reply.text(self.text.as_bytes());
        Step::Done
    }

    fn memory(&self) -> usize {
        self.text.capacity() + self.clients.len() * size_of::<Arc<Client>>()
    }
}

/// Which connections `CLIENT KILL` closes.
#[derive(Default)]
struct Filter<'a> {
    id: Option<i64>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    least_age: i64,
    kind: Option<Kind>,
    user: Option<&'a [u8]>,
    includes_caller: bool,
}

impl<'a> Filter<'a> {
    fn parse(options: Args<'a>, acl: &Acl) -> Outcome<Filter<'a>> {
        let (mut filter, mut words) = (Filter::default(), options.iter());
        while let Some(option) = words.next() {
            let value = words.next().ok_or(Error::Syntax)?;
            if is(option, "id") {
                let id = resp::parse_i64(value).filter(|&id| id > 0);
                filter.id = Some(id.ok_or(Error::Said("ERR client-id should be greater than 0"))?);
            } else if is(option, "maxage") {
                filter.least_age = match resp::parse_i64(value) {
                    Some(seconds @ 1..) => seconds,
                    Some(_) => return Err(Error::Said("ERR maxage should be greater than 0")),
                    None => return Err(Error::Said("ERR maxage is not an integer or out of range")),
                };
            } else if is(option, "type") {
                filter.kind = Some(Kind::parse(value)?);
            } else if is(option, "addr") {
                filter.address = Some(value);
            } else if is(option, "laddr") {
                filter.local_address = Some(value);
            } else if is(option, "skipme") && (is(value, "yes") || is(value, "no")) {
                filter.includes_caller = is(value, "no");
            } else if !is(option, "user") {
                return Err(Error::Syntax);
            } else if acl.user(value).is_some() {
                filter.user = Some(value);
            } else {
                return Err(Error::quoting(&[b"ERR No such user '", excerpt(value, usize::MAX), b"'"]));
            }
        }
        Ok(filter)
    }

    fn passes(&self, client: &Client, caller: u64, now: UnixMillis) -> bool {
        self.kind.is_none_or(|kind| kind == Kind::of(client))
            && (self.includes_caller || client.id != caller)
            && self.id.is_none_or(|id| id as u64 == client.id)
            && self.address.is_none_or(|address| address == client.peer.address.as_bytes())
            && self.local_address.is_none_or(|address| address == client.peer.local_address.as_bytes())
            && client.age(now) >= self.least_age
            && self.user.is_none_or(|user| *user == *client.login.user_name())
    }
}

pub(super) fn kill(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_old_form = args.len() == 3;
    let filter = if is_old_form {
        Filter { address: args.get(2), includes_caller: true, ..Filter::default() }
    } else {
        Filter::parse(args.skip(2), &cx.engine.acl)?
    };
    let (caller, mut doomed) = (cx.session.client.id, cx.engine.clients.all());
    doomed.retain(|client| filter.passes(client, caller, cx.keys.now));
    for client in &doomed {
        if client.id == caller {
            cx.session.quitting = true;
        } else {
            cx.engine.kill(client);
        }
    }
    match doomed.len() {
        0 if is_old_form => return Err(Error::Said("ERR No such client")),
        _ if is_old_form => cx.reply.ok(),
        count => cx.reply.count(count),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;
    use crate::{Peer, Status};

    #[test]
    fn the_list_shows_what_another_connection_is_doing() {
        let mut rig = Rig::new("");
        rig.call_on(1, "HELLO 3 SETNAME app\nCLIENT NO-TOUCH ON\nWATCH a b\nMULTI\nGET a");
        rig.advance(3000);
        let line = rig.call("CLIENT LIST ID 2 99");
        for field in ["id=2 ", "name=app age=3 idle=3 flags=xT", "multi=1 watch=2", "cmd=get", "resp=3"] {
            assert!(line.contains(field), "{field} is not in {line}");
        }
        assert!(!line.contains("id=1 "));
        assert!(rig.call("SET b 1\nCLIENT LIST ID 2").contains("flags=xdT "));
        assert!(rig.call("CLIENT INFO").contains("cmd=client|info"));
    }

    #[test]
    fn a_long_list_has_every_connection_once() {
        let mut rig = Rig::new("");
        let others: Vec<_> = (2..1000).map(|_| rig.executor.connect(Peer::default())).collect();
        assert_eq!(rig.call("CLIENT LIST TYPE normal").matches(" addr=").count(), others.len() + 2);
        assert_eq!(rig.call("CLIENT LIST TYPE pubsub"), "$0");
    }

    #[test]
    fn kill_needs_every_filter_to_pass_and_spares_the_caller() {
        let mut rig = Rig::new("");
        rig.advance(5000);
        assert_eq!(rig.call("CLIENT KILL ID 2 MAXAGE 6\nCLIENT KILL ID 2 TYPE replica"), ":0 :0");
        assert!(rig.call("CLIENT KILL ID 2 USER nobody").starts_with("-ERR No such user"));
        assert_eq!(rig.call("CLIENT KILL TYPE normal MAXAGE 5\nCLIENT KILL ID 2"), ":1 :0");
        rig.executor.review(&mut rig.connections[1]);
        assert_eq!(rig.connections[1].status(), Status::Closed);
    }

    #[test]
    fn subscribers_are_a_type_of_their_own_and_monitors_are_not() {
        let mut rig = Rig::new("");
        rig.call_on(1, "SUBSCRIBE a b\nPSUBSCRIBE c");
        let token = rig.connections.insert(rig.executor.connect(Peer::default()));
        rig.call_on(token, "MONITOR");
        let line = rig.call("CLIENT LIST TYPE pubsub");
        assert!(line.contains("flags=P db=0 sub=2 psub=1 ssub=0 ") && line.matches(" addr=").count() == 1, "{line}");
        assert!(rig.call("CLIENT LIST TYPE normal").contains("flags=O "));
        assert_eq!(rig.call("CLIENT KILL TYPE pubsub\nCLIENT KILL TYPE normal"), ":1 :1");
    }

    #[test]
    fn kill_finds_the_connections_of_a_user() {
        let mut rig = Rig::new("");
        rig.call_on(1, "ACL SETUSER app on nopass\nAUTH app x");
        assert!(rig.call("CLIENT LIST ID 2").contains(" user=app "));
        assert_eq!(rig.call("CLIENT KILL USER default\nCLIENT KILL USER app"), ":0 :1");
    }

    #[test]
    fn a_client_that_kills_itself_gets_its_reply_first() {
        assert_eq!(Rig::new("").call("CLIENT KILL ID 1 SKIPME no\nPING"), ":1");
    }
}
