//! The figures at the top of the page.

use maud::{Markup, html};

use super::parts::{estimate_mark, or_failure};
use crate::link::{Answer, Link};
use crate::text::{count, duration, growth, percent, size};
use crate::value::{Info, Value};

pub fn identity(info: &Answer<Info>) -> Markup {
    html! {
        p #identity data-live {
            @if let Ok(info) = info {
                @let role = if info.text("role") == "master" { "primary" } else { "replica" };
                span { (role) " on port " (info.text("tcp_port")) }
                span { (info.text("maxmemory_policy")) }
                span { "up " (duration(1000.0 * info.figure("uptime_in_seconds"))) }
                span { "version " (info.text("plimsoll_version")) }
                @if info.text("loading") == "1" { b .ongoing { "loading the data" } }
            }
        }
    }
}

fn tile(label: Markup, figure: Markup, detail: Markup) -> Markup {
    html! { div .card { h2 { (label) } p .figure { (figure) } div .detail { (detail) } } }
}

pub fn tiles(link: &mut Link<'_>, info: &Answer<Info>) -> Markup {
    let forecast = link.call("MEMORY FORECAST");
    html! { div #summary data-live { (or_failure(info, |info| figures(info, &forecast))) } }
}

fn figures(info: &Info, forecast: &Answer) -> Markup {
    let (data, limit, keys) = (info.data(), info.figure("maxmemory_effective"), info.total("keys"));
    let (hits, misses) = (info.figure("keyspace_hits"), info.figure("keyspace_misses"));
    let share = |part: f64, whole: f64| if whole > 0.0 { percent(part / whole) } else { "–".into() };
    let counted = |field| count(info.figure(field));
    let plain =
        |label: &str, figure: String, detail: String| tile(html! { (label) }, html! { (figure) }, html! { (detail) });
    // The dashboard's own connection is no client.
    let clients = (info.figure("connected_clients") - 1.0).max(0.0);
    html! {
        (tile(
            html! { "Data" },
            html! { (size(data)) small { " of " (size(limit)) } },
            html! { meter value=(data) max=(limit) high=(0.9 * limit) optimum="0" aria-label="Share of the limit" {} },
        ))
        @match forecast {
            Ok(forecast) => (outlook(forecast)),
            Err(failure) => (tile(html! { "Full in" }, html! { "–" }, html! { (failure) })),
        }
        (plain("Keys", count(keys), share(info.total("expires"), keys) + " have a TTL"))
        (plain("Hit rate", share(hits, hits + misses), format!("of {} reads", count(hits + misses))))
        (plain("Evicted keys", counted("evicted_keys"), counted("refused_writes") + " writes refused"))
        (plain("Clients", count(clients), counted("instantaneous_ops_per_sec") + " commands/s"))
    }
}

fn outlook(forecast: &Value) -> Markup {
    let per_minute = 60.0 * forecast["growth-bytes-per-second"].figure();
    let (figure, detail) = match forecast["seconds-until-full"].number() {
        None => ("–".into(), "not growing".into()),
        Some(0.0) => ("Now".into(), "the data is at its limit".into()),
        Some(seconds) => (duration(1000.0 * seconds), format!("{} a minute", growth(per_minute))),
    };
    tile(html! { "Full in " (estimate_mark(forecast)) }, html! { (figure) }, html! { (detail) })
}
