//! The table as bars: a column for each figure, and a group for each scenario and degree.

use crate::Row;
use simulate::svg::{COLOURS, Svg};

/// Each figure's key in a report, its title, and what it is multiplied by.
const COLUMNS: [(&str, &str, f64); 4] = [
    ("delivery", "Delivery, %", 100.0),
    ("copies", "Copies per delivery", 1.0),
    ("wire_ratio", "Wire ÷ event size", 1.0),
    ("latency_ratio", "Latency ÷ flood", 1.0),
];
const LEFT: f64 = 130.0;
const TOP: f64 = 100.0;
const COLUMN: f64 = 190.0;
const LONGEST_BAR: f64 = 140.0;
const BAR: f64 = 11.0;
const GAP: f64 = 12.0;

pub fn bars(rows: &[Row<'_>], degrees: &[usize]) -> String {
    let scenarios: Vec<_> = rows.chunk_by(|a, b| a.scenario == b.scenario).collect();
    let contenders = scenarios.first().copied().unwrap_or_default();
    // The degrees between the ends add height and little else.
    let mut shown = vec![0, degrees.len() - 1];
    shown.dedup();
    let groups: Vec<_> =
        scenarios.iter().flat_map(|s| shown.iter().map(move |&d| (*s, d))).collect();
    let group_height = contenders.len() as f64 * BAR + GAP;
    let mut svg = Svg::new(LEFT + 4.0 * COLUMN, TOP + groups.len() as f64 * group_height);

    for ((row, colour), n) in contenders.iter().zip(COLOURS).zip(0..) {
        let at = (LEFT + 250.0 * f64::from(n % 3), 24.0 + 20.0 * f64::from(n / 3));
        svg.key(at, colour, row.contender.label());
    }
    let top_of = |group: usize| TOP + group as f64 * group_height;
    for (group, (rows, degree)) in groups.iter().enumerate() {
        let middle = top_of(group) + (group_height - GAP) / 2.0;
        svg.text((12.0, middle - 3.0), "font-weight='bold'", rows[0].scenario);
        svg.text((12.0, middle + 12.0), "", &format!("degree {}", degrees[*degree]));
    }
    for (column, (key, title, factor)) in COLUMNS.into_iter().enumerate() {
        let left = LEFT + column as f64 * COLUMN;
        svg.text((left, TOP - 14.0), "font-weight='bold'", title);
        let largest = rows.iter().flat_map(|row| row.figures(key)).fold(1.0, f64::max);
        for (group, (rows, degree)) in groups.iter().enumerate() {
            for (n, (row, colour)) in rows.iter().zip(COLOURS).enumerate() {
                let figure = row.figures(key).nth(*degree).filter(|figure| figure.is_finite());
                let Some(figure) = figure else { continue };
                let (top, length) =
                    (top_of(group) + n as f64 * BAR, LONGEST_BAR * figure / largest);
                svg.rect((left, top), (length, BAR - 1.5), colour);
                svg.text(
                    (left + length + 4.0, top + 8.5),
                    "font-size='10'",
                    &label(figure, factor),
                );
            }
        }
    }
    svg.finish()
}

/// A percentage is rounded down, so that only everything reads as 100.
fn label(figure: f64, factor: f64) -> String {
    if factor == 1.0 {
        format!("{figure:.2}")
    } else {
        ((figure * factor * 10.0).floor() / 10.0).to_string()
    }
}
