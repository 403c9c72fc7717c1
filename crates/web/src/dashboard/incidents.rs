//! What the flight recorder holds.

use maud::{Markup, html};

use super::parts::{self, client, empty, estimate_mark, name};
use super::view::View;
use crate::link::Answer;
use crate::text::{count, duration, size};
use crate::value::Value;

pub const COMMAND: &str = "MEMORY INCIDENTS COUNT 32";
/// The others are only marked on the chart.
const LISTED: usize = 4;

pub fn headline(incident: &Value) -> String {
    let number = incident["count"].figure();
    let counted = |thing| format!("{} {thing}{}", count(number), if number == 1.0 { "" } else { "s" });
    match incident["kind"].text() {
        "eviction" => counted("key") + " evicted",
        "refused-writes" => counted("write") + " refused",
        "paused-clients" => counted("client") + " paused",
        "closed-clients" => counted("client") + " closed",
        "stall" => format!("A stall of {}", duration(incident["longest-stall-ms"].figure())),
        other => other.into(),
    }
}

pub fn panel(view: &View, answer: &Answer) -> Markup {
    parts::panel("incidents", "Incidents", html! {}, answer, |reply| match reply["incidents"].items() {
        [] => empty("No eviction, refused write, paused or closed client, or stall is on record."),
        incidents => html! {
            ol .entries { @for incident in incidents.iter().take(LISTED) { (entry(view, incident)) } }
            @if incidents.len() > LISTED { p .note { code { "MEMORY INCIDENTS" } " has the earlier ones." } }
        },
    })
}

fn entry(view: &View, incident: &Value) -> Markup {
    let (began, waited) = (incident["began"].figure(), incident["queueing"]["longest-ms"].figure());
    let [clients, commands, prefixes] = ["clients", "commands", "prefixes"].map(|list| incident[list].items().first());
    let peak = |account| size(incident["peaks"][account].figure());
    html! {
        li {
            div .heading {
                span .flag { (incident["id"].text()) }
                h3 { (headline(incident)) }
                (estimate_mark(incident))
                span .when {
                    (view.time(began))
                    @match incident["ended"].number() {
                        Some(ended) => { ", for " (duration(ended - began)) }
                        None => { ", " b .ongoing { "still going on" } }
                    }
                }
            }
            dl .facts {
                @if let Some(first) = clients { div { dt { "Client" } dd { (client(first)) } } }
                @if let Some(first) = commands {
                    @let (command, calls) = (first["command"].text().to_uppercase(), count(first["calls"].figure()));
                    div { dt { "Command" } dd { code { (command) } " × " (calls) } }
                }
                @if let Some(first) = prefixes { div { dt { "Keys" } dd { (name(first["pattern"].bytes())) } } }
                div { dt { "Peaks" } dd { "data " (peak("data")) ", clients " (peak("clients")) } }
                @if waited > 0.0 { div { dt { "Longest wait" } dd { (duration(waited)) } } }
            }
        }
    }
}
