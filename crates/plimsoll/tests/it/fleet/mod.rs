//! Several servers under other people's tools. The steps and files are read from the pages that describe them.

mod migration;
mod sentinel;
mod twemproxy;

const HIGH_AVAILABILITY: &str = include_str!("../../../../../docs/high-availability.md");

/// The contents of a page's code blocks that are in this language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Puts these ports of this machine in place of the page's `192.0.2.1`, `192.0.2.2` and so on.
#[track_caller]
fn on_loopback(text: &str, ports: &[u16]) -> String {
    let mut text = text.to_owned();
    for (host, port) in (1..).zip(ports) {
        for separator in [' ', ':'] {
            text = text.replace(&format!("192.0.2.{host}{separator}6379"), &format!("127.0.0.1{separator}{port}"));
        }
    }
    assert!(!text.contains("192.0.2."), "another machine is still named in {text}");
    text
}
