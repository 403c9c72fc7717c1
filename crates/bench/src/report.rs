//! Readings, their medians, and the Markdown tables that show them.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    value: f64,
    unit: &'static str,
}

impl Figure {
    pub fn rate(commands: u64, time: Duration) -> Figure {
        Figure { value: commands as f64 / time.as_secs_f64() / 1e3, unit: "k" }
    }

    pub fn micros(value: f64) -> Figure {
        Figure { value, unit: " µs" }
    }

    pub fn millis(time: Duration) -> Figure {
        Figure { value: time.as_secs_f64() * 1e3, unit: " ms" }
    }

    pub fn bytes(value: f64) -> Figure {
        Figure { value, unit: " B" }
    }

    pub fn megabytes(bytes: f64) -> Figure {
        Figure { value: bytes / f64::from(1 << 20), unit: " MB" }
    }

    pub fn count(value: u64) -> Figure {
        Figure { value: value as f64, unit: "" }
    }

    pub fn times(value: f64) -> Figure {
        Figure { value, unit: "x" }
    }

    /// The number to about three digits, with its thousands set off.
    fn number(self) -> String {
        let decimals = match self.value.abs() {
            _ if self.unit.is_empty() => 0,
            100.0.. => 0,
            10.0.. => 1,
            0.1.. | 0.0 => 2,
            _ => 3,
        };
        let mut text = format!("{:.decimals$}", self.value);
        if decimals == 0 {
            let sign = usize::from(self.value < 0.0);
            for at in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
                text.insert(at, ',');
            }
        }
        text
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.number(), self.unit)
    }
}

/// What one round of a measure found.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// The figure by which servers are compared.
    pub headline: Figure,
    /// One for each of [`Layout::details`].
    pub details: Vec<Figure>,
}

impl Reading {
    /// The median of each figure over at least one round.
    pub fn median(rounds: &[Reading]) -> Reading {
        let median = |pick: &dyn Fn(&Reading) -> Figure| {
            let mut figures: Vec<Figure> = rounds.iter().map(pick).collect();
            figures.sort_by(|a, b| a.value.total_cmp(&b.value));
            let (low, high) = (figures[(figures.len() - 1) / 2], figures[figures.len() / 2]);
            Figure { value: low.value.midpoint(high.value), ..low }
        };
        Reading {
            headline: median(&|round| round.headline),
            details: (0..rounds[0].details.len()).map(|at| median(&|round| round.details[at])).collect(),
        }
    }
}

pub enum Better {
    Higher,
    Lower,
}

/// How one kind of measure is shown.
pub struct Layout {
    pub title: &'static str,
    pub caption: &'static str,
    pub better: Better,
    pub details: &'static [&'static str],
}

/// One measure: for each server, its reading or why it has none.
pub struct Row {
    pub name: String,
    pub outcomes: Vec<Result<Reading, String>>,
}

impl Row {
    /// The first server's figure over the best of the others'.
    fn ratio(&self, better: &Better) -> Option<Figure> {
        let (first, others) = self.outcomes.split_first()?;
        let first = first.as_ref().ok()?.headline.value;
        let best = others.iter().flatten().map(|reading| reading.headline.value).reduce(match better {
            Better::Higher => f64::max,
            Better::Lower => f64::min,
        })?;
        (best > 0.0).then(|| Figure::times(first / best))
    }

    fn cells(&self, layout: &Layout) -> Vec<String> {
        let mut cells = vec![format!("`{}`", self.name)];
        for outcome in &self.outcomes {
            cells.push(outcome.as_ref().map_or("failed".to_owned(), |reading| reading.headline.to_string()));
        }
        if self.outcomes.len() > 1 {
            cells.push(self.ratio(&layout.better).map_or("-".to_owned(), |ratio| ratio.to_string()));
        }
        for at in 0..layout.details.len() {
            let detail = |outcome: &Result<Reading, String>| match outcome {
                Ok(reading) => reading.details[at].to_string(),
                Err(_) => "-".to_owned(),
            };
            cells.push(self.outcomes.iter().map(detail).collect::<Vec<_>>().join(" / "));
        }
        cells
    }
}

/// A heading, a table, and the reason for each failure in it.
pub fn section(layout: &Layout, servers: &[&str], rows: &[Row]) -> String {
    let direction = match layout.better {
        Better::Higher => "Higher",
        Better::Lower => "Lower",
    };
    let mut header = vec!["Measure".to_owned()];
    header.extend(servers.iter().map(|&server| server.to_owned()));
    if servers.len() > 1 {
        header.push(format!("{} / best other", servers[0]));
    }
    header.extend(layout.details.iter().map(|&detail| detail.to_owned()));
    let lines: Vec<_> = std::iter::once(header).chain(rows.iter().map(|row| row.cells(layout))).collect();

    let mut text = format!("## {}\n\n{} {direction} is better.\n\n{}", layout.title, layout.caption, table(&lines));
    let ratios: Vec<f64> = rows.iter().filter_map(|row| row.ratio(&layout.better)).map(|ratio| ratio.value).collect();
    if ratios.len() > 2 && ratios.iter().all(|&ratio| ratio > 0.0) {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        text += &format!("\nThe geometric mean of {} ratios is {}.\n", ratios.len(), Figure::times(mean));
    }
    let mut failures = String::new();
    for row in rows {
        for (server, outcome) in servers.iter().zip(&row.outcomes) {
            if let Err(reason) = outcome {
                failures += &format!("- {server} failed `{}`: {reason}\n", row.name);
            }
        }
    }
    if !failures.is_empty() {
        text += &format!("\n{failures}");
    }
    text
}

/// Pads the columns, so that the table reads as well in a terminal as it does rendered.
fn table(lines: &[Vec<String>]) -> String {
    let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
    let mut text = String::new();
    for (number, cells) in lines.iter().enumerate() {
        text += &format!("| {:<1$} |", cells[0], widths[0]);
        for (cell, width) in cells.iter().zip(&widths).skip(1) {
            text += &format!(" {cell:>width$} |");
        }
        text.push('\n');
        if number == 0 {
            text += &format!("|{}|", "-".repeat(widths[0] + 2));
            for width in &widths[1..] {
                text += &format!("{}:|", "-".repeat(width + 1));
            }
            text.push('\n');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(headline: f64, detail: f64) -> Reading {
        Reading { headline: Figure::bytes(headline), details: vec![Figure::micros(detail)] }
    }

    fn row(headlines: &[Option<f64>]) -> Row {
        let outcome = |headline: &Option<f64>| headline.map(|value| reading(value, 1.0)).ok_or("OOM".to_owned());
        Row { name: "set".into(), outcomes: headlines.iter().map(outcome).collect() }
    }

    const LAYOUT: Layout = Layout { title: "Size", caption: "Bytes.", better: Better::Lower, details: &["Trip"] };

    #[test]
    fn numbers_keep_about_three_digits() {
        let numbers = [0.0123, 0.5, 12.34, 123.4, -123.4, 1234.5, 1_234_567.0].map(|n| Figure::times(n).number());
        assert_eq!(numbers, ["0.012", "0.50", "12.3", "123", "-123", "1,234", "1,234,567"]);
    }

    #[test]
    fn each_figure_has_its_own_median() {
        let rounds = [reading(9.0, 2.0), reading(1.0, 3.0), reading(4.0, 8.0)];
        assert_eq!(Reading::median(&rounds), reading(4.0, 3.0));
        assert_eq!(Reading::median(&rounds[..2]), reading(5.0, 2.5));
    }

    #[test]
    fn the_ratio_is_to_the_best_other_server_that_has_a_figure() {
        let row = row(&[Some(8.0), Some(2.0), None, Some(4.0)]);
        assert_eq!(row.ratio(&Better::Higher), Some(Figure::times(2.0)));
        assert_eq!(row.ratio(&Better::Lower), Some(Figure::times(4.0)));
    }

    #[test]
    fn a_ratio_needs_a_figure_on_both_sides() {
        for headlines in [[None, Some(1.0)], [Some(1.0), None], [Some(1.0), Some(0.0)]] {
            assert_eq!(row(&headlines).ratio(&Better::Lower), None);
        }
    }

    #[test]
    fn a_failure_is_shown_with_its_reason_and_no_figure() {
        let expected = "\
## Size

Bytes. Lower is better.

| Measure |      a |      b |      c | a / best other |                  Trip |
|---------|-------:|-------:|-------:|---------------:|----------------------:|
| `set`   | 10.0 B | failed | 40.0 B |          0.25x | 1.00 µs / - / 1.00 µs |

- b failed `set`: OOM
";
        assert_eq!(section(&LAYOUT, &["a", "b", "c"], &[row(&[Some(10.0), None, Some(40.0)])]), expected);
    }

    #[test]
    fn a_lone_server_has_no_ratio_column() {
        let text = section(&LAYOUT, &["a"], &[row(&[Some(10.0)])]);
        assert!(text.ends_with(
            "| Measure |      a |    Trip |\n|---------|-------:|--------:|\n| `set`   | 10.0 B | 1.00 µs |\n"
        ));
    }
}
