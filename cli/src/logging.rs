//! Logs, on standard error.

use std::fmt;

use console::style;
use headcount_engine::printable;
use headcount_stderr::Stderr;
use jiff::Timestamp;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// `decisions` is whether each decision is logged; a command that prints them as its result turns that off.
pub fn start(level: Level, json: bool, decisions: bool) {
    // Only our own targets pass, at any level: the clients that we use log headers and bodies, secrets and all.
    let mut ours = Targets::new().with_target("headcount", level);
    if !decisions {
        ours = ours.with_target("headcount::decision", LevelFilter::OFF);
    }
    let layer = tracing_subscriber::fmt::layer().with_writer(|| Stderr).log_internal_errors(false);
    let layer = if json { layer.json().flatten_event(true).boxed() } else { layer.event_format(Line).boxed() };
    tracing_subscriber::registry().with(ours).with(layer).init();
}

/// For a command that steers: from now on a log that nobody reads holds nothing up.
pub fn detach() -> std::io::Result<()> {
    headcount_stderr::detach(|lines| tracing::warn!("{lines} lines were dropped, as standard error was not read"))
}

/// One line for a person. A decision's sentence already holds what its fields do.
struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Line {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut message = String::new();
        let mut fields = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            _ if event.metadata().target() == "headcount::decision" => {}
            name => fields += &format!(" {name}={value:?}"),
        });
        let level = *event.metadata().level();
        let label = style(level.as_str()).for_stderr();
        let label = if level <= Level::WARN { label.yellow() } else { label.dim() };
        writeln!(line, "{:.0} {label:5} {}", Timestamp::now(), printable(&(message + &fields)))
    }
}
