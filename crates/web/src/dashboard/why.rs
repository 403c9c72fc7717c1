//! "Where did my key go?"

use maud::{Markup, html};

use super::parts::{client, name, or_failure};
use super::view::{View, now};
use crate::link::{Answer, Link};
use crate::text::{duration, unspell};
use crate::value::Value;

pub fn panel(link: &mut Link<'_>, view: &View) -> Markup {
    let key = unspell(view.get("key"));
    html! {
        section .card #why {
            div .heading { h2 { label for="key" { "Where did my key go?" } } }
            form {
                input #key name="key" value=(view.get("key")) placeholder="session:42"
                    autocomplete="off" spellcheck="false";
                input #db name="db" value=(view.get("db")) placeholder="db 0"
                    aria-label="Database" inputmode="numeric" pattern="[0-9]*";
                button { "Ask" }
            }
            div aria-live="polite" {
                div #fate data-live {
                    @if view.get("key").is_empty() {
                        p .note { "Put a binary name in double quotes, as in " code { r#""a\xff""# } "." }
                    } @else {
                        (or_failure(&ask(link, view.get("db"), &key), |reply| fate(view, &key, reply)))
                    }
                }
            }
        }
    }
}

fn ask(link: &mut Link<'_>, db: &str, key: &[u8]) -> Answer {
    if !["", "0"].contains(&db) {
        link.call_with("SELECT", &[db.as_bytes()])?;
    }
    link.call_with("MEMORY WHY", &[key])
}

fn fate(view: &View, key: &[u8], reply: &Value) -> Markup {
    let fate = reply["fate"].text();
    let verdict = match fate {
        "present" => "is there".into(),
        "expired" => "expired".into(),
        "unknown" => "is not there, and its fate is not on record".into(),
        _ => format!("was {fate}"),
    };
    html! {
        div .verdict.(fate) {
            h3 { (name(key)) " " (verdict) }
            dl .facts {
                (circumstances(view, reply))
                @if fate == "unknown" {
                    @for kind in ["evicted", "expired", "deleted", "flushed"] {
                        @if let Some(since) = reply["reach"][kind].number() {
                            div { dt { "Not " (kind) " since" } dd { (view.time(since)) } }
                        }
                    }
                }
            }
            @if !reply["last-flush"].is_null() {
                p .evidence { "It may have gone in a flush that was too large to record key by key:" }
                dl .facts { (circumstances(view, &reply["last-flush"])) }
            }
        }
    }
}

fn circumstances(view: &View, event: &Value) -> Markup {
    html! {
        @if let Some(at) = event["at"].number() {
            div { dt { "When" } dd { (view.time(at)) " " span .quiet { "(" (duration(now() - at)) " ago)" } } }
        }
        @for (label, field) in [("Policy", "policy"), ("Rule", "rule"), ("Command", "command")] {
            @if !event[field].is_null() { div { dt { (label) } dd { (name(event[field].bytes())) } } }
        }
        @if !event["client"].is_null() { div { dt { "Client" } dd { (client(&event["client"])) } } }
    }
}
