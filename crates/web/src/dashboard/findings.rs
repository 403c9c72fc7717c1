//! The doctor's findings.

use maud::{Markup, html};

use super::parts::{self, estimate_mark};
use crate::link::Link;

pub fn panel(link: &mut Link<'_>) -> Markup {
    parts::panel("findings", "Doctor", html! {}, &link.call("MEMORY DOCTOR"), |reply| {
        html! {
            @if reply["findings"].items().is_empty() { p .empty.well { "Nothing needs attention." } }
            ol .entries {
                @for finding in reply["findings"].items() {
                    @let severity = finding["severity"].text();
                    li {
                        div .heading { span .severity.(severity) { (severity) } (estimate_mark(finding)) }
                        h3 { (finding["summary"].text()) }
                        @for line in finding["evidence"].items() { p .evidence { (line.text()) } }
                        @for command in finding["remedy"].items() { code .remedy { (command.text()) } }
                    }
                }
            }
        }
    })
}
