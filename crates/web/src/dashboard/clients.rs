//! The clients that hold the most memory.

use maud::{Markup, html};

use super::parts::{self, empty, name, ranked};
use super::view::View;
use crate::Visitor;
use crate::link::{Answer, Link};
use crate::text::{count, size};
use crate::value::{Info, Value, numeric_part, part};

const LISTED: usize = 10;
/// `CLIENT LIST` takes half a kilobyte for each client, which is too much to ask for unbidden every few seconds.
const MAX_UNBIDDEN: f64 = 1000.0;

pub fn panel(link: &mut Link<'_>, view: &View, info: &Answer<Info>, visitor: &Visitor) -> Markup {
    let connected = info.as_ref().map_or(0.0, |info| info.figure("connected_clients"));
    let is_asked = connected <= MAX_UNBIDDEN || view.get("clients") == "all";
    let answer = if is_asked { link.call("CLIENT LIST") } else { Ok(Value::Null) };
    parts::panel("clients", "Top clients", html! {}, &answer, |reply| {
        if !is_asked {
            return html! {
                p .empty { span {
                    "Listing " (count(connected)) " clients at each refresh takes some of the server's time. "
                    a href=(view.with(&[("clients", "all")])) { "List them anyway" }
                } }
            };
        }
        let (list, own) = (String::from_utf8_lossy(reply.bytes()), visitor.address.to_string());
        let others = list.lines().filter(|line| part(line, ' ', "addr") != own);
        let rank = |line| (["tot-mem", "tot-net-out"].map(|field| numeric_part(line, ' ', field) as u64), line);
        let mut clients: Vec<_> = others.map(rank).collect();
        clients.sort_by_key(|&(figures, _)| std::cmp::Reverse(figures));
        let Some(&([most, _], _)) = clients.first() else { return empty("No client is connected.") };
        html! {
            table {
                thead { tr {
                    th { "Client" } th .optional { "User" } th .optional { "Last command" }
                    th .number.optional { "Sent" } th .number { "Memory" }
                } }
                tbody {
                    @for &([memory, sent], line) in clients.iter().take(LISTED) {
                        (row(line, memory as f64, sent as f64, most as f64))
                    }
                }
            }
        }
    })
}

fn row(line: &str, memory: f64, sent: f64, most: f64) -> Markup {
    let [label, address, user, command] = ["name", "addr", "user", "cmd"].map(|field| part(line, ' ', field));
    html! {
        tr {
            td .subject {
                @if !label.is_empty() { (name(label.as_bytes())) " " }
                span .quiet[!label.is_empty()] { (name(address.as_bytes())) }
            }
            td .quiet.optional.short { (name(user.as_bytes())) }
            td .quiet.optional { @if command != "NULL" { (command) } }
            td .number.optional { (size(sent)) }
            (ranked(size(memory), memory, most))
        }
    }
}
