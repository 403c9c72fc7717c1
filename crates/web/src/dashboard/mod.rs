//! The page at `/`. It is made whole on the server, where `maud` escapes whatever is put into it. Its script only
//! fetches it again and swaps the panels.

mod chart;
mod clients;
mod findings;
mod history;
mod incidents;
mod keys;
mod parts;
mod prefixes;
mod summary;
mod view;
mod what_if;
mod why;

use maud::{DOCTYPE, html};

use self::view::View;
use crate::Visitor;
use crate::link::Link;
use crate::value::Info;

pub fn page(link: &mut Link<'_>, query: &str, visitor: &Visitor) -> String {
    let view = &View::parse(query);
    let info = link.call("INFO").map(Info::from);
    let incidents = link.call(incidents::COMMAND);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Plimsoll" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="dashboard.css";
                script type="module" src="dashboard.js" {}
            }
            body {
                header {
                    h1 { img src="icon.svg" alt="" width="28" height="28"; "Plimsoll" }
                    (summary::identity(&info))
                    span #status role="status" {}
                    button #pause type="button" hidden { "Pause" }
                }
                main {
                    (summary::tiles(link, &info))
                    div #wide .column {
                        (history::panel(link, view, &incidents))
                        (prefixes::panel(link, view))
                    }
                    div #narrow .column {
                        (why::panel(link, view))
                        (findings::panel(link))
                    }
                    (incidents::panel(view, &incidents))
                    (what_if::panel(link, view))
                    div .pair { (keys::panel(link, view)) (clients::panel(link, view, &info, visitor)) }
                }
            }
        }
    };
    page.into_string()
}
