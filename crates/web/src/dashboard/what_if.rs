//! The hit rate that this traffic would get at other sizes and under other policies.

use maud::{Markup, html};

use super::chart::{self, Axis, Mark, Point, Shape};
use super::parts::{self, empty, swatch};
use super::view::View;
use crate::link::Link;
use crate::text::{count, percent, size};
use crate::value::Value;

const HEIGHT: u32 = 230;
/// The first is for the policy in use.
const INKS: [&str; 7] = ["data", "clients", "scripts", "aof", "replication", "snapshot", "diagnostics"];
/// A hit rate of 1 on the chart.
const WHOLE: i64 = 10_000;

pub fn panel(link: &mut Link<'_>, view: &View) -> Markup {
    parts::panel("what-if", "Hit rate at other sizes", html! {}, &link.call("MEMORY WHATIF"), |reply| {
        let mut curves: Vec<_> = reply["curves"].items().iter().collect();
        if curves.is_empty() {
            return empty("There have been too few reads to tell.");
        }
        let is_in_use = |curve: &Value| curve["policy"] == reply["policy"];
        curves.sort_by_key(|curve| !is_in_use(curve));
        let curves: Vec<_> = curves.into_iter().zip(INKS).collect();
        html! {
            (draw(view, reply, &curves))
            ul .legend {
                @for (curve, ink) in &curves {
                    (swatch(ink, html! { (curve["policy"].text()) @if is_in_use(curve) { " " b { "in use" } } }))
                }
            }
            p .note {
                "From " (count(reply["lookups"].figure())) " reads since " (view.time(reply["since"].figure())) "."
            }
        }
    })
}

fn place(point: &Value) -> Point {
    (point["bytes"].figure() as i64, (point["hit-rate"].figure() * WHOLE as f64) as i64)
}

fn draw(view: &View, reply: &Value, curves: &[(&Value, &'static str)]) -> Markup {
    let line = |&(curve, ink): &(&Value, &'static str)| {
        let shape = Shape::Line { width: if curve["policy"] == reply["policy"] { 3 } else { 2 } };
        Mark { shape, ink, points: curve["points"].items().iter().map(place).collect() }
    };
    let (marks, present): (Vec<_>, _) = (curves.iter().rev().map(line).collect(), place(reply));
    let all = || marks.iter().flat_map(|mark| &mark.points).chain([&present]);
    let (largest, lowest) =
        (all().map(|it| it.0).max().unwrap_or_default(), all().map(|it| it.1).min().unwrap_or_default());
    let floor = lowest.min(WHOLE - 1) / (WHOLE / 10) * (WHOLE / 10);
    let label = |rate, _| percent(rate as f64 / WHOLE as f64);
    let y = Axis {
        range: floor..WHOLE,
        steps: vec![WHOLE / 20, WHOLE / 10, WHOLE / 5, WHOLE / 4],
        offset: 0,
        label: &label,
    };
    chart::draw("Hit rate by size", (view.narrow(), HEIGHT), (Axis::of_bytes(0..largest), y), &marks, |pixel| {
        let ((x, y), top, bottom) = (pixel(present), pixel((0, WHOLE)).1, pixel((0, floor)).1);
        html! {
            g .now {
                path d={ "M" (x) " " (top) "V" (bottom) } {}
                text x=(x.clamp(90, view.narrow() as i32 - 90)) y="14" {
                    "now " (size(reply["bytes"].figure()))
                    @if let Some(rate) = reply["hit-rate"].number() { ", " (percent(rate)) " observed" }
                }
                @if !reply["hit-rate"].is_null() { circle cx=(x) cy=(y) r="4.5" {} }
            }
            @for (curve, ink) in curves.iter().rev() {
                @for point in curve["points"].items() {
                    @let (x, y) = pixel(place(point));
                    circle .reading cx=(x) cy=(y) r="6" fill={ "var(--" (ink) ")" } {
                        title {
                            (curve["policy"].text()) " with " (size(point["bytes"].figure())) ": "
                            (percent(point["hit-rate"].figure()))
                        }
                    }
                }
            }
        }
    })
}
