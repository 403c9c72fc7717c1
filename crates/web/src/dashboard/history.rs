//! The accounts against the limit over time, with the incidents marked.

use maud::{Markup, html};

use super::chart::{self, Axis, Mark, Point, Shape};
use super::incidents;
use super::parts::{self, empty, swatch};
use super::view::{Options, View};
use crate::link::{Answer, Link};
use crate::text::size;
use crate::value::Value;

const HEIGHT: u32 = 270;
/// From the bottom up. The limit applies to the first alone.
const ACCOUNTS: [&str; 7] = ["data", "clients", "scripts", "snapshot", "aof", "replication", "diagnostics"];
/// In minutes.
const SPANS: &Options = &[("60", "1 hour"), ("10", "10 min"), ("all", "All")];
/// A limit this many times the memory in use is left off the chart, which it would flatten.
const FAR_ABOVE: i64 = 8;
/// The least pixels for a reading that can be pointed at, and for an incident's number.
const READING_WIDTH: i32 = 6;
const FLAG_WIDTH: i32 = 22;

pub fn panel(link: &mut Link<'_>, view: &View, incidents: &Answer) -> Markup {
    let answer = link.call("MEMORY HISTORY");
    parts::panel("history", "Memory against the limit", view.tabs("span", SPANS), &answer, |reply| {
        let points = reply["points"].items();
        let latest = points.last().map_or(0.0, |point| point["at"].figure());
        let since = view.choice("span", SPANS).parse().map_or(0.0, |minutes: f64| latest - minutes * 60_000.0);
        match &points[points.partition_point(|point| point["at"].figure() < since)..] {
            points @ [_, .., last] => {
                let (chart, is_limit_shown) = draw(view, points, incidents.as_ref().unwrap_or(&Value::Null));
                html! { (chart) (legend(points, last, is_limit_shown)) }
            }
            _ => empty("The first readings will be here in a few seconds."),
        }
    })
}

fn legend(points: &[Value], last: &Value, is_limit_shown: bool) -> Markup {
    html! {
        ul .legend {
            @for account in ACCOUNTS.into_iter().filter(|account| points.iter().any(|it| it[account].figure() > 0.0)) {
                (swatch(account, html! { (account) " " b { (size(last[account].figure())) } }))
            }
            (swatch("limit", html! {
                "limit on data " b { (size(last["limit"].figure())) } @if !is_limit_shown { " (off the scale)" }
            }))
        }
    }
}

fn time(point: &Value) -> i64 {
    point["at"].figure() as i64
}

type Reading<'a> = (i64, &'a Value);

/// An idle server takes no readings. So each holds until a second before the next, rather than sloping towards it.
fn held(points: &[Value]) -> Vec<Reading<'_>> {
    let mut readings = Vec::<Reading<'_>>::new();
    for point in points {
        let gap = readings.last().filter(|(at, _)| time(point) - at > 2000);
        readings
            .extend(gap.map(|&(_, earlier)| (time(point) - 1000, earlier)).into_iter().chain([(time(point), point)]));
    }
    readings
}

/// Also tells whether the limit is on the chart.
fn draw(view: &View, points: &[Value], incidents: &Value) -> (Markup, bool) {
    let start = time(&points[0]);
    let end = time(&points[points.len() - 1]).max(start);
    let points = &held(points);
    let (mut marks, mut below) = (Vec::new(), points.iter().map(|&(at, _)| (at, 0)).collect::<Vec<Point>>());
    for account in ACCOUNTS {
        let raise = |(&(at, height), (_, point)): (&Point, &Reading<'_>)| (at, height + point[account].figure() as i64);
        let above: Vec<_> = below.iter().zip(points).map(raise).collect();
        let outline = above.iter().chain(below.iter().rev()).copied().collect();
        marks.push(Mark { shape: Shape::Area, ink: account, points: outline });
        below = above;
    }
    let peak = below.iter().map(|&(_, height)| height).max().unwrap_or_default();
    let limits = points.iter().map(|&(at, point)| (at, point["limit"].figure() as i64));
    let near: Vec<_> = limits.filter(|&(_, limit)| limit <= peak * FAR_ABOVE).collect();
    let is_limit_shown = near.last().is_some_and(|&(at, _)| at == end);
    let top = near.iter().map(|&(_, limit)| limit).fold(peak, i64::max) / 20 * 21;
    marks.push(Mark { shape: Shape::Dashes, ink: "limit", points: near });

    let label = |at: i64, step: i64| match view.local(at as f64) {
        at if step < 60_000 => format!("{:02}:{:02}:{:02}", at.hour(), at.minute(), at.second()),
        at if step < 86_400_000 => format!("{:02}:{:02}", at.hour(), at.minute()),
        at => at.date().to_string(),
    };
    let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 43_200, 86_400, 604_800];
    let x = Axis { range: start..end, steps: seconds.map(|it| it * 1000).into(), offset: view.offset(), label: &label };
    let chart = chart::draw("Memory over time", (view.wide(), HEIGHT), (x, Axis::of_bytes(0..top)), &marks, |pixel| {
        let frame = Frame {
            across: &|at| pixel((at.clamp(start, end), 0)).0,
            top: pixel((end, top)).1,
            bottom: pixel((end, 0)).1,
        };
        let within = |incident: &&Value| incident["ended"].number().is_none_or(|ended| ended as i64 >= start);
        let incidents = incidents["incidents"].items().iter().filter(within);
        html! { (frame.readings(view, points)) (frame.incidents(view, incidents)) }
    });
    (chart, is_limit_shown)
}

/// Where the plot lies, in pixels.
struct Frame<'a> {
    across: &'a dyn Fn(i64) -> i32,
    top: i32,
    bottom: i32,
}

impl Frame<'_> {
    fn readings(&self, view: &View, points: &[Reading<'_>]) -> Markup {
        let mut columns: Vec<_> = points.iter().map(|&(at, point)| ((self.across)(at), point)).collect();
        columns.dedup_by(|next, kept| next.0 - kept.0 < READING_WIDTH);
        html! {
            @for [(left, _), (right, point)] in columns.array_windows() {
                rect .reading x=(left) y=(self.top) width=(right - left) height=(self.bottom - self.top) {
                    title {
                        (view.time(point["at"].figure()))
                        @for account in ACCOUNTS.iter().filter(|account| point[account].figure() > 0.0) {
                            "\n" (account) ": " (size(point[account].figure()))
                        }
                    }
                }
            }
        }
    }

    /// Takes the newest first. Numbers that would cover each other move to the left.
    fn incidents<'a>(&self, view: &View, incidents: impl Iterator<Item = &'a Value>) -> Markup {
        let mut free = i32::MAX;
        let placed = incidents.map(|incident| {
            let left = (self.across)(incident["began"].figure() as i64);
            let right = (self.across)(incident["ended"].number().map_or(i64::MAX, |ended| ended as i64));
            let flag = left.min(free);
            free = flag - FLAG_WIDTH;
            (incident, left, (right - left).max(2), flag)
        });
        html! {
            @for (incident, left, width, flag) in placed {
                g .incident {
                    title { (incidents::headline(incident)) ", from " (view.time(incident["began"].figure())) }
                    rect .spell x=(left) y=(self.top) width=(width) height=(self.bottom - self.top) {}
                    @if flag > FLAG_WIDTH {
                        path d={ "M" (flag) " 18L" (left) " " (self.top) "V" (self.bottom) } {}
                        rect .flag x=(flag - 10) y="1" width="20" height="17" rx="5" {}
                        text x=(flag) y="13.5" { (incident["id"].text()) }
                    }
                }
            }
        }
    }
}
