//! The doctor's findings.

use maud::{Markup, html};

use super::parts::{self, estimate_mark};
use crate::link::Link;

pub fn panel(link: &mut Link<'_>) -> Markup {
    parts::panel("findings", "Doctor", html! {}, &link.call("MEMORY DOCTOR"), |reply| {
        let findings = reply["findings"].items();
        html! {
            @if findings.is_empty() { p .empty.well { "Nothing needs attention." } }
            ol .entries {
                @for (at, finding) in findings.iter().enumerate() {
                    // The script keeps evidence open by its id, while other findings come and go.
                    @let alike = findings[..at].iter().filter(|other| other["id"] == finding["id"]).count();
                    @let severity = finding["severity"].text();
                    li {
                        details #{ "finding-" (finding["id"].text()) "-" (alike) } {
                            summary {
                                span .heading {
                                    span .severity.(severity) { (severity) }
                                    (estimate_mark(finding))
                                    span .more { "Evidence" }
                                }
                                h3 { (finding["summary"].text()) }
                            }
                            @for line in finding["evidence"].items() { p .evidence { (line.text()) } }
                        }
                        @for command in finding["remedy"].items() { code .remedy { (command.text()) } }
                    }
                }
            }
        }
    })
}
