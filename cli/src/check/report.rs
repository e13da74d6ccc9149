//! What `check` found. It is also the shape of `check --json`.

use console::style;
use headcount_engine::{Advice, Severity, printable};
use headcount_stack::cost::Estimate;
use serde::Serialize;

use crate::output::{count, field};

/// With more sections than this, those that passed are only counted.
const SECTIONS_SHOWN: usize = 12;

#[derive(Serialize)]
pub struct Report {
    pub errors: usize,
    pub warnings: usize,
    sections: Vec<Section>,
    costs: Vec<Cost>,
}

/// The findings on the file, on one pool, or on the permissions.
#[derive(Serialize)]
pub struct Section {
    subject: String,
    pub passed: Vec<String>,
    /// What could not be checked, and other things that need no fix.
    pub notes: Vec<String>,
    advice: Vec<Advice>,
}

#[derive(Serialize)]
pub struct Cost {
    /// How Headcount is run, as in "as a daemon, every 10s".
    pub run: String,
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl Section {
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), passed: Vec::new(), notes: Vec::new(), advice: Vec::new() }
    }

    pub fn add(&mut self, advice: impl IntoIterator<Item = Advice>) {
        self.advice.extend(advice);
        self.advice.sort_by_key(|advice| std::cmp::Reverse(advice.severity));
    }

    pub fn text(&self) -> String {
        let advice = self.advice.iter().map(|Advice { severity, problem, fix, .. }| {
            let label = if *severity == Severity::Error { style("error").red() } else { style("warning").yellow() };
            let fix = Some(format!("Fix: {fix}")).filter(|_| !fix.is_empty());
            field(label.bold(), [problem.clone()].into_iter().chain(fix))
        });
        let passed = self.passed.iter().map(|line| field(style("ok").green(), [line]));
        let notes = self.notes.iter().map(|line| field("note", [line]));
        format!("{}\n{}", style(printable(&self.subject)).bold(), passed.chain(notes).chain(advice).collect::<String>())
    }
}

impl Report {
    pub fn new(sections: Vec<Section>, costs: Vec<Cost>) -> Self {
        let all = || sections.iter().flat_map(|section| &section.advice);
        let errors = all().filter(|advice| advice.severity == Severity::Error).count();
        Self { errors, warnings: all().count() - errors, sections, costs }
    }

    pub fn text(&self) -> String {
        let few = self.sections.len() <= SECTIONS_SHOWN;
        let shown = self.sections.iter().filter(|it| few || !it.advice.is_empty() || !it.notes.is_empty());
        let mut parts: Vec<String> = shown.map(Section::text).collect();
        if parts.len() < self.sections.len() {
            parts.push(format!(
                "{} passed with nothing to say.\n",
                count(self.sections.len() - parts.len(), "other part")
            ));
        }
        parts.push(format!("{}, {}.\n", count(self.errors, "error"), count(self.warnings, "warning")));
        for Cost { run, estimate } in &self.costs {
            let title = style(format!("What Headcount costs {run}")).bold();
            let lines = if estimate.items.is_empty() {
                "  $0 a month, as it makes no billed call to AWS\n".to_owned()
            } else {
                estimate.to_string().lines().map(|line| format!("  {line}\n")).collect()
            };
            parts.push(format!("{title}\n{lines}"));
        }
        parts.join("\n")
    }
}
