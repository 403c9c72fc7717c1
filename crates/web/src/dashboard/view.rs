//! What the visitor has chosen to see. All of it is in the address, so that a view can be passed on.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use maud::{Markup, html};
use time::OffsetDateTime;

/// The parameters that links keep. The script adds the others, which describe the browser.
const CHOICES: [&str; 5] = ["span", "by", "clients", "key", "db"];
const WIDTHS: RangeInclusive<i64> = 240..=2400;
/// Minutes east of Greenwich.
const ZONES: RangeInclusive<i64> = -24 * 60..=24 * 60;

/// A parameter's values, each with its label. The first is the default.
pub type Options = [(&'static str, &'static str)];

pub struct View(BTreeMap<String, String>);

impl View {
    pub fn parse(query: &str) -> View {
        View(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn number(&self, name: &str, range: RangeInclusive<i64>) -> Option<i64> {
        self.get(name).parse().ok().map(|number: i64| number.clamp(*range.start(), *range.end()))
    }

    /// The pixels for a chart in the wide column.
    pub fn wide(&self) -> u32 {
        self.number("wide", WIDTHS).unwrap_or(880) as u32
    }

    pub fn narrow(&self) -> u32 {
        self.number("narrow", WIDTHS).unwrap_or(420) as u32
    }

    pub fn choice(&self, name: &str, options: &Options) -> &'static str {
        options.iter().find(|(value, _)| *value == self.get(name)).unwrap_or(&options[0]).0
    }

    /// The address of this view with some changes. An empty value means the default.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let value = |name| changes.iter().find(|(changed, _)| *changed == name).map_or(self.get(name), |it| it.1);
        let pairs = CHOICES.map(|name| (name, value(name))).into_iter().filter(|(_, value)| !value.is_empty());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    pub fn tabs(&self, name: &str, options: &Options) -> Markup {
        html! {
            nav .tabs {
                @for &(value, label) in options {
                    a #{ (name) "-" (value) } href=(self.with(&[(name, value)]))
                        aria-current=(self.choice(name, options) == value) { (label) }
                }
            }
        }
    }

    /// Milliseconds from UTC to the visitor's time.
    pub fn offset(&self) -> i64 {
        self.number("zone", ZONES).unwrap_or_default() * 60_000
    }

    pub fn local(&self, millis: f64) -> OffsetDateTime {
        let seconds = (millis as i64).saturating_add(self.offset()) / 1000;
        OffsetDateTime::from_unix_timestamp(seconds).unwrap_or(OffsetDateTime::UNIX_EPOCH)
    }

    /// A time of day, with its date unless that is today.
    pub fn time(&self, millis: f64) -> String {
        let (then, now) = (self.local(millis), self.local(now()));
        let date = if then.date() == now.date() { String::new() } else { format!("{} ", then.date()) };
        let zone = if self.number("zone", ZONES).is_some() { "" } else { " UTC" };
        format!("{date}{:02}:{:02}:{:02}{zone}", then.hour(), then.minute(), then.second())
    }
}

/// In Unix milliseconds.
pub fn now() -> f64 {
    (OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000) as f64
}
