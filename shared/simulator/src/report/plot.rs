//! One plot of values over time, as SVG.

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use crate::study::amount;

pub(super) const BLUE: RGBColor = RGBColor(37, 99, 235);
pub(super) const ORANGE: RGBColor = RGBColor(245, 158, 11);
pub(super) const SLATE: RGBColor = RGBColor(100, 116, 139);
const GRID: RGBColor = RGBColor(232, 236, 242);
const DASHES: u32 = 55;
const SIZE: (u32, u32) = (560, 210);

pub(super) struct Series<'a> {
    pub label: &'a str,
    pub colour: RGBColor,
    pub values: &'a [f64],
}

/// `series` are filled areas, drawn in this order, so the largest comes first. `mark` is a level, with its label.
pub(super) fn figure(title: &str, step_s: f64, series: &[Series], mark: Option<(&str, f64)>) -> Markup {
    let svg = svg(step_s, series, mark).expect("drawing to a string cannot fail");
    let swatch = |RGBColor(red, green, blue)| format!("background: rgb({red} {green} {blue})");
    html! {
        figure {
            figcaption {
                b { (title) }
                @for series in series { span { i style=(swatch(series.colour)) {} (series.label) } }
                @if let Some((label, _)) = mark { span { i.mark {} (label) } }
            }
            // Nothing in the drawing comes from the user but numbers.
            div role="img" aria-label=(title) { (PreEscaped(svg)) }
        }
    }
}

fn svg(step_s: f64, series: &[Series], mark: Option<(&str, f64)>) -> Result<String, Box<dyn std::error::Error>> {
    let end_s = step_s * series[0].values.len() as f64;
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")];
    let (unit_s, unit) = units.into_iter().find(|(unit_s, _)| end_s >= 4.0 * unit_s).unwrap_or((1.0, "s"));
    let values = series.iter().flat_map(|series| series.values).copied();
    let top = values.chain(mark.map(|(_, level)| level)).fold(0.0, f64::max) * 1.08;
    let (end, top) = (end_s / unit_s, if top > 1e-9 { top } else { 1.0 });
    let decimals = (1.0 - (top / 0.6).log10().floor()).max(0.0) as usize;

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(14)
        .x_label_area_size(24)
        .y_label_area_size(52)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(("sans-serif", 14, &SLATE))
        .x_labels(10)
        .y_labels(6)
        .x_label_formatter(&|at| format!("{}{unit}", (at * 10.0).round() / 10.0))
        .y_label_formatter(&|value| amount(*value, decimals))
        .draw()?;
    let step = step_s / unit_s;
    for series in series {
        let level = |(index, &value): (usize, &f64)| [index, index + 1].map(|edge| (edge as f64 * step, value));
        chart.draw_series(AreaSeries::new(series.values.iter().enumerate().flat_map(level), 0.0, series.colour))?;
    }
    if let Some((_, level)) = mark {
        // Plotters' own dashes call `hypotf`, which would tie the binary to a newer glibc than Amazon Linux has.
        let dash = |index: u32| [0.0, 0.6].map(|part| ((f64::from(index) + part) * end / f64::from(DASHES), level));
        chart.draw_series((0..DASHES).map(|index| PathElement::new(dash(index), BLACK)))?;
    }
    drop((chart, area));
    Ok(svg)
}
