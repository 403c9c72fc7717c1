//! Charts, which `plotters` draws as SVG. No text but figures goes through it.

use std::ops::Range;

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

/// About how many pixels lie between the ticks of each axis.
const TICK_GAPS: (u32, u32) = (90, 40);

pub type Point = (i64, i64);

pub struct Axis<'a> {
    pub range: Range<i64>,
    /// The distances that ticks may have, in rising order.
    pub steps: Vec<i64>,
    /// A tick is where the value plus this is a multiple of the step.
    pub offset: i64,
    /// Is given a value and the step.
    pub label: &'a dyn Fn(i64, i64) -> String,
}

impl Axis<'_> {
    pub fn of_bytes(range: Range<i64>) -> Axis<'static> {
        let steps = (0..5).flat_map(|power| [1, 2, 5, 10, 20, 50, 100, 256, 512].map(|step| step << (10 * power)));
        Axis { range, steps: steps.collect(), offset: 0, label: &|bytes, _| crate::text::size(bytes as f64) }
    }

    /// A range that is not empty, the step, and at most about `most` ticks.
    fn divide(&self, most: u32) -> (Range<i64>, i64, Vec<i64>) {
        let Range { start, end } = self.range;
        let end = end.max(start + 1);
        let least = (end - start) / i64::from(most.max(2));
        let step = self.steps.iter().copied().find(|&step| step >= least).unwrap_or(least).max(1);
        let first = start + (-start - self.offset).rem_euclid(step);
        (start..end, step, (first..=end).step_by(step as usize).collect())
    }
}

pub enum Shape {
    Area,
    Line { width: u32 },
    Dashes,
}

pub struct Mark {
    pub shape: Shape,
    /// A colour of the style sheet, which has one for light pages and one for dark.
    pub ink: &'static str,
    pub points: Vec<Point>,
}

/// `overlay` is given the pixel of any point, and draws what can be pointed at.
pub fn draw(
    title: &str,
    (width, height): (u32, u32),
    (x, y): (Axis<'_>, Axis<'_>),
    marks: &[Mark],
    overlay: impl FnOnce(&dyn Fn(Point) -> (i32, i32)) -> Markup,
) -> Markup {
    // The library takes only numbers for colours. Each ink gets a shade of blue, which is replaced afterwards.
    let inks: Vec<_> = ["line", "quiet"].into_iter().chain(marks.iter().map(|mark| mark.ink)).collect();
    let shade = |ink: &str| RGBColor(0, 0, inks.iter().position(|other| *other == ink).unwrap_or_default() as u8);
    let ((x_range, x_step, x_ticks), (y_range, y_step, y_ticks)) =
        (x.divide(width / TICK_GAPS.0), y.divide(height / TICK_GAPS.1));
    let mut svg = String::new();
    let plot = || -> Result<Markup, DrawingAreaErrorKind<std::io::Error>> {
        let area = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(22)
            .margin_right(24)
            .x_label_area_size(24)
            .y_label_area_size(58)
            .build_cartesian_2d(x_range.with_key_points(x_ticks), y_range.with_key_points(y_ticks))?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .bold_line_style(shade("line"))
            .axis_style(shade("line"))
            .label_style(("sans-serif", 14, &shade("quiet")))
            .x_label_formatter(&|&value| (x.label)(value, x_step))
            .y_label_formatter(&|&value| (y.label)(value, y_step))
            .draw()?;
        for Mark { shape, ink, points } in marks {
            let (colour, points) = (shade(ink), points.clone());
            match *shape {
                Shape::Area => chart.draw_series([Polygon::new(points, colour.mix(0.8))]),
                Shape::Line { width } => chart.draw_series(LineSeries::new(points, colour.stroke_width(width))),
                Shape::Dashes => chart.draw_series(DashedLineSeries::new(points, 6, 4, colour.stroke_width(2))),
            }?;
        }
        area.present()?;
        Ok(overlay(&|point| chart.backend_coord(&point)))
    };
    let overlay = plot().unwrap_or_else(|error| html! { text y="20" { "Cannot draw this: " (error) } });
    for ink in &inks {
        svg = svg.replace(&format!("#0000{:02X}", shade(ink).2), &format!("var(--{ink})"));
    }
    html! {
        svg .chart role="img" aria-label=(title) viewBox={ "0 0 " (width) " " (height) } {
            (PreEscaped(svg))
            (overlay)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_few_whatever_the_range() {
        assert_eq!(Axis::of_bytes(0..70 << 20).divide(5).2, [0, 20 << 20, 40 << 20, 60 << 20]);
        assert_eq!(Axis::of_bytes(0..0).divide(5).2, [0, 1]);
        assert_eq!(Axis::of_bytes(0..1 << 60).divide(4).2.len(), 5);
        let shifted = Axis { range: 95..125, steps: vec![10], offset: 3, label: &|_, _| String::new() };
        assert_eq!(shifted.divide(5).2, [97, 107, 117]);
    }
}
