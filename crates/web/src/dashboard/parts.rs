//! What panels are made of.

use maud::{Markup, html};

use crate::link::Answer;
use crate::text;
use crate::value::Value;

/// A panel that the script replaces. `body` is called unless the command has failed, which the panel then says.
pub fn panel(id: &str, title: &str, tools: Markup, answer: &Answer, body: impl FnOnce(&Value) -> Markup) -> Markup {
    html! {
        section .card #(id) data-live {
            div .heading {
                h2 { (title) }
                @if let Ok(reply) = answer {
                    (estimate_mark(reply))
                    (tools)
                }
            }
            (or_failure(answer, body))
        }
    }
}

pub fn or_failure<T>(answer: &Answer<T>, body: impl FnOnce(&T) -> Markup) -> Markup {
    answer.as_ref().map_or_else(|failure| html! { p .empty.refused { (failure) } }, body)
}

pub fn empty(why: &str) -> Markup {
    html! { p .empty { (why) } }
}

pub fn estimate_mark(reply: &Value) -> Markup {
    html! {
        @if reply["estimated"].is_true() {
            span .estimate title="Worked out from a sample" { "estimate" }
        }
    }
}

/// A name that somebody else chose. Its direction of writing stays its own.
pub fn name(name: &[u8]) -> Markup {
    let shown = text::name(name);
    html! { bdi .name title=(shown) { (shown) } }
}

/// A client by its name, or else by what is known of it.
pub fn client(client: &Value) -> Markup {
    let [label, address, user] = ["name", "addr", "user"].map(|field| client[field].bytes());
    html! {
        @if label.is_empty() { "client " (client["id"].text()) } @else { (name(label)) }
        @if !address.is_empty() {
            " " span .quiet { "(" (name(address)) @if user != b"default" { ", user " (name(user)) } ")" }
        }
    }
}

/// A figure beside a bar, for a column that is ranked.
pub fn ranked(shown: String, value: f64, most: f64) -> Markup {
    html! { td .number.ranked { meter value=(value) max=(most.max(1.0)) {} span { (shown) } } }
}

/// A key to a colour of the style sheet.
pub fn swatch(ink: &str, label: Markup) -> Markup {
    html! {
        li {
            svg .swatch viewBox="0 0 10 10" { rect width="10" height="10" rx="3" fill={ "var(--" (ink) ")" } {} }
            (label)
        }
    }
}
