//! Where the memory is: a treemap of key patterns, and their figures.

use maud::{Markup, html};
use streemap::Rect;

use super::parts::{self, empty, name, swatch};
use super::view::View;
use crate::link::Link;
use crate::text::{self, count, growth, percent, size};
use crate::value::Value;

const HEIGHT: f64 = 230.0;
/// The others are only in the treemap.
const LISTED: usize = 6;
/// The pixels that a tile needs for its name.
const LEGIBLE: (f64, f64) = (56.0, 26.0);
/// Each colour, the share of keys without a TTL from which it is used, and what it means.
const INKS: [(&str, f64, &str); 3] =
    [("expiring", 0.0, "keys expire"), ("mixed", 0.1, "some have no TTL"), ("lasting", 0.9, "no TTL")];

pub fn panel(link: &mut Link<'_>, view: &View) -> Markup {
    let legend = html! { ul .legend { @for (ink, _, meaning) in INKS { (swatch(ink, html! { (meaning) })) } } };
    parts::panel("prefixes", "Memory by key pattern", legend, &link.call("MEMORY PREFIXES COUNT 40"), |reply| {
        let prefixes: Vec<_> = reply["prefixes"].items().iter().filter(|it| it["bytes"].figure() > 0.0).collect();
        if prefixes.is_empty() {
            return empty("There are no keys that this user may see.");
        }
        html! {
            (treemap(&prefixes, view.wide().into()))
            (table(&prefixes[..prefixes.len().min(LISTED)]))
            p .note { "Hits, evictions and growth are since " (view.time(reply["since"].figure())) "." }
        }
    })
}

fn label(prefix: &Value) -> &[u8] {
    Some(prefix["pattern"].bytes()).filter(|pattern| pattern != b"*").unwrap_or(b"everything else")
}

fn treemap(prefixes: &[&Value], width: f64) -> Markup {
    let whole = Rect { x: 0.0, y: 0.0, w: width, h: HEIGHT };
    let mut tiles: Vec<_> = prefixes.iter().map(|&prefix| (prefix, prefix["bytes"].figure(), whole)).collect();
    tiles.sort_by(|one, other| other.1.total_cmp(&one.1));
    streemap::squarify(whole, &mut tiles, |tile| tile.1, |tile, place| tile.2 = place);
    let tiles = tiles.into_iter().filter(|(_, _, place)| place.w >= 1.0 && place.h >= 1.0);
    html! {
        svg .chart.treemap viewBox={ "0 0 " (width) " " (HEIGHT) } {
            @for (prefix, bytes, Rect { x, y, w, h }) in tiles {
                @let lasting = prefix["share-without-ttl"].figure();
                @let ink = INKS.iter().rfind(|(_, from, _)| lasting >= *from).unwrap_or(&INKS[0]).0;
                @let (shown, keys) = (text::name(label(prefix)), count(prefix["keys"].figure()));
                @let hint = format!("{shown}\n{} in {keys} keys, {} without a TTL", size(bytes), percent(lasting));
                @let [left, top, right, bottom] = [x, y, x + w, y + h].map(f64::round);
                foreignObject x=(left) y=(top) width=(right - left) height=(bottom - top) {
                    div .tile.(ink) title=(hint) {
                        @if w >= LEGIBLE.0 && h >= LEGIBLE.1 {
                            bdi .name { (shown) }
                            @if h >= 2.0 * LEGIBLE.1 { span { (size(bytes)) } }
                        }
                    }
                }
            }
        }
    }
}

fn table(prefixes: &[&Value]) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Pattern" }
                @for heading in ["Memory", "Growth"] { th .number { (heading) } }
                @for heading in ["Keys", "No TTL", "Hit rate", "Evicted"] { th .number.optional { (heading) } }
            } }
            tbody {
                @for prefix in prefixes {
                    tr {
                        td .subject { (name(label(prefix))) }
                        td .number { (size(prefix["bytes"].figure())) }
                        td .number { (prefix["growth-bytes"].number().map_or("–".into(), growth)) }
                        td .number.optional { (count(prefix["keys"].figure())) }
                        td .number.optional { (percent(prefix["share-without-ttl"].figure())) }
                        td .number.optional { (prefix["hit-rate"].number().map_or("–".into(), percent)) }
                        td .number.optional { (count(prefix["evictions"].figure())) }
                    }
                }
            }
        }
    }
}
