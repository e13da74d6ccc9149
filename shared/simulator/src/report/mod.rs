//! One HTML page about a study. It loads nothing and runs no script.

mod plot;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::Run;
use crate::study::{Findings, Row, Study, amount, percent, span};
use plot::{BLUE, ORANGE, SLATE, Series};
use timeline::Timeline;

/// `title` names the trace, and `run` is the pool's own replay.
pub fn page(title: &str, study: &Study, run: &Run, findings: &Findings) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Headcount replay: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    p.brand { "Headcount replay" }
                    h1 { (title) }
                    p { (study.describe_trace()) ". " (study.describe_pool()) "." }
                }
                (headline(&findings.own))
                (plots(study, run))
                @if !findings.compare.is_empty() {
                    (table("Beside other rules and autoscalers", "", &findings.compare, &findings.own))
                    p.note {
                        "The peers are models of their published rules at default settings, not the products. "
                        "No model ever ends a busy worker."
                    }
                }
                @if !findings.sweep.is_empty() {
                    (table("What each wait target would cost", "target", &findings.sweep, &findings.own))
                }
            }
        }
    };
    page.into_string()
}

fn headline(row: &Row) -> Markup {
    let tile = |figure: String, label: String| html! { div { b { (figure) } span { (label) } } };
    let score = &row.score;
    html! {
        section.tiles {
            div class=(row.verdict()) {
                b { (percent(row.on_target)) }
                span { "of jobs started within " (span(row.target_wait_s)) }
            }
            (tile(span(score.p95_s), format!("p95 wait; longest {}", span(score.max_s))))
            (tile(amount(score.paid_s / 3600.0, 1), format!("worker-hours; {} launches", amount(score.launches as f64, 0))))
            (tile(percent(score.idle_share), "of paid time was idle".to_owned()))
            @if let (Some(cost), Some(idle)) = (row.cost, row.idle_cost) {
                (tile(amount(cost, 2), format!("cost, of which {} was idle", amount(idle, 2))))
            }
            @if score.cut_off > 0 {
                div.missed { b { (amount(score.cut_off as f64, 0)) } span { "jobs were cut off and run again" } }
            }
        }
    }
}

fn plots(study: &Study, run: &Run) -> Markup {
    let timeline = Timeline::of(run);
    let plot = |title, series: &[Series], mark| plot::figure(title, timeline.step_s, series, mark);
    let series = |label, colour, values| Series { label, colour, values };
    let (paid, busy) = (&timeline.paid_workers, &timeline.busy_workers);
    let price = study.pool.hourly_price.map(|price| price.0);
    let [spent, on_jobs] = [paid, busy].map(|workers| timeline.spent(workers, price.unwrap_or(1.0)));
    html! {
        section.plots {
            (plot("Queue", &[series("most jobs waiting", SLATE, &timeline.most_waiting)], None))
            (plot("Workers", &[series("idle or booting", ORANGE, paid), series("busy", BLUE, busy)], None))
            (plot(
                "Waits, in seconds",
                &[series("p95", ORANGE, &timeline.p95_wait_s), series("median", SLATE, &timeline.p50_wait_s)],
                Some(("target", study.wait.as_secs_f64())),
            ))
            (plot(
                if price.is_some() { "Cost so far" } else { "Cost so far, in worker-hours" },
                &[series("idle", ORANGE, &spent), series("on jobs", BLUE, &on_jobs)],
                None,
            ))
        }
        p.note { "In steps of " (span(timeline.step_s)) " from " (study.trace.start().strftime("%a %Y-%m-%d %H:%M UTC")) "." }
    }
}

fn table(title: &str, first_column: &str, rows: &[Row], own: &Row) -> Markup {
    let most = rows.iter().map(|row| row.score.paid_s).fold(0.0, f64::max);
    let width = |row: &Row, share: f64| format!("width: {:.2}%", 100.0 * share * row.score.paid_s / most);
    html! {
        section.table {
            h2 { (title) }
            table {
                tr { th { (first_column) } th {} @for title in own.titles() { th { (title) } } th.bar { "paid: on jobs, and idle" } }
                @for row in rows {
                    tr.own[row.score == own.score && row.target_wait_s == own.target_wait_s] {
                        th scope="row" { (row.name) }
                        td class=(row.verdict()) { (row.verdict()) }
                        @for cell in row.cells() { td { (cell) } }
                        td.bar {
                            i.busy style=(width(row, 1.0 - row.score.idle_share)) {}
                            i.idle style=(width(row, row.score.idle_share)) {}
                        }
                    }
                }
            }
        }
    }
}
