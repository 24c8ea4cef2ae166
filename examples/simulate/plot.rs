//! The plot of one run: how many deliveries have happened by each moment, beside a flood.

use nostr_sansio::sim::Report;

use simulate::batch::percent;
use simulate::svg::{COLOURS, Svg};

const LEFT: f64 = 64.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 90.0;
const BOTTOM: f64 = 370.0;

pub fn spread(report: &Report) -> String {
    let Report { scenario, nodes, dialect, seed, copies, wire_ratio, latency_ratio, .. } = report;
    let mut svg = Svg::new(720.0, 420.0);
    let title = format!("{scenario}: {nodes} nodes, {dialect} dialect, seed {seed}");
    svg.text((LEFT, 26.0), "font-size='16' font-weight='bold'", &title);
    let (reach, delivery) = (percent(report.reach), percent(report.delivery));
    let figures = format!(
        "reach {reach}, delivery {delivery}, copies {copies:.3}, wire {wire_ratio:.2} × size, \
         latency {latency_ratio:.2} × flood"
    );
    svg.text((LEFT, 46.0), "", &figures);

    // The last percentile is left off, since one straggler would squash the rest.
    let curves = [("mesh", &report.delay_ms), ("flood among honest nodes", &report.flood_delay_ms)];
    let longest = curves.iter().filter_map(|(_, curve)| curve.get(99)).fold(1.0, |a, b| b.max(a));
    let step = tick_step(longest);
    let ticks = (longest / step).ceil();
    let x = |ms: f64| LEFT + (RIGHT - LEFT) * ms / (ticks * step);
    let y = |share: f64| BOTTOM - (BOTTOM - TOP) * share;
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        svg.line([(LEFT, y(share)), (RIGHT, y(share))], "#ddd", 1.0);
        svg.text((LEFT - 8.0, y(share) + 4.0), "text-anchor='end'", &percent(share));
    }
    for ms in (0..=ticks as u32).map(|tick| f64::from(tick) * step) {
        svg.line([(x(ms), TOP), (x(ms), BOTTOM)], "#ddd", 1.0);
        svg.text((x(ms), BOTTOM + 18.0), "text-anchor='middle'", &ms.to_string());
    }
    let caption = "share of deliveries, by milliseconds since publication";
    svg.text(((LEFT + RIGHT) / 2.0, BOTTOM + 38.0), "text-anchor='middle'", caption);
    for (((name, curve), colour), offset) in
        curves.into_iter().zip([COLOURS[0], COLOURS[5]]).zip([0.0, 80.0])
    {
        let points = curve.iter().zip(0..100).map(|(&ms, p)| (x(ms), y(f64::from(p) / 100.0)));
        svg.line(points, colour, 2.5);
        svg.key((LEFT + offset, 72.0), colour, name);
    }
    svg.finish()
}

/// The roundest step that covers `range` in at most eight.
fn tick_step(range: f64) -> f64 {
    let mut steps = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|n| n * 10_f64.powi(power)));
    steps.find(|step| range <= step * 8.0).unwrap_or(range)
}
