//! The biggest and the hottest keys.

use maud::{Markup, html};

use super::parts::{self, empty, name, ranked};
use super::view::{Options, View};
use crate::link::Link;
use crate::text::{count, size, spell};

const MEASURES: &Options = &[("bytes", "Size"), ("elements", "Elements"), ("hits", "Hits"), ("reply-bytes", "Sent")];
/// A longer name would not fit into an address.
const MAX_LINKED: usize = 1024;

pub fn panel(link: &mut Link<'_>, view: &View) -> Markup {
    let measure = view.choice("by", MEASURES);
    let show = if measure.ends_with("bytes") { size } else { count };
    let answer = link.call(&format!("MEMORY TOP BY {measure} COUNT 10"));
    parts::panel("keys", "Top keys", view.tabs("by", MEASURES), &answer, |reply| {
        let keys @ [first, ..] = reply["keys"].items() else { return empty("No key stands out.") };
        html! {
            table {
                thead { tr {
                    th { "Key" } th .optional { "Type" } th .number.optional { "Db" }
                    th .number { @for (_, label) in MEASURES.iter().filter(|it| it.0 == measure) { (label) } }
                } }
                tbody {
                    @for row in keys {
                        @let (key, db, value) = (row["key"].bytes(), row["db"].text(), row["value"].figure());
                        tr {
                            td .subject {
                                @if key.len() > MAX_LINKED { (name(key)) } @else {
                                    a href=(view.with(&[("key", &spell(key)), ("db", db)])) data-asks { (name(key)) }
                                }
                            }
                            td .quiet.optional { @if row["type"].is_null() { "gone" } @else { (row["type"].text()) } }
                            td .quiet.number.optional { (db) }
                            (ranked(show(value), value, first["value"].figure()))
                        }
                    }
                }
            }
            @if let Some(since) = reply["since"].number() { p .note { "Since " (view.time(since)) "." } }
        }
    })
}
