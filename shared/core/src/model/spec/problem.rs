//! What is wrong with a setting, as a value: where it is, what is wrong, and the fix.

use std::fmt;

use super::Span;
use crate::model::redact::{quoted, shown};

/// Whoever makes one passes a user's text through [`quoted`], so that no password is shown.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Problem {
    /// The line of the file, where the sentence alone would not lead to it.
    pub line: Option<usize>,
    /// Leads to the table that has the settings, or to the value itself if it could not be read.
    pub path: Vec<Step>,
    /// The settings of that table that the sentence speaks of. None for a value that could not be read.
    pub settings: Vec<&'static str>,
    pub problem: String,
    /// Empty if `problem` is all that the parser had to say.
    pub fix: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Key(String),
    /// As in `[pools.video]`.
    Entry {
        section: &'static str,
        name: String,
    },
    /// As in the first of `queues`, whose index is 0.
    Item {
        list: &'static str,
        index: usize,
    },
}

impl Step {
    pub fn key(key: &str) -> Self {
        Self::Key(key.to_owned())
    }

    pub fn entry(section: &'static str, name: &str) -> Self {
        Self::Entry { section, name: name.to_owned() }
    }

    pub fn keys(&self) -> Vec<&str> {
        match self {
            Self::Key(key) => vec![key],
            Self::Entry { section, name } => vec![section, name],
            Self::Item { list, .. } => vec![list],
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let singular = |key: &str| key.trim_end_matches('s').replace('_', " ");
        match self {
            Self::Key(key) => f.write_str(shown(key)),
            Self::Entry { section, name } => write!(f, "{} {}", singular(section), quoted(name)),
            Self::Item { list, index } => write!(f, "{} {}", singular(list), index + 1),
        }
    }
}

impl Problem {
    pub fn new(settings: &[&'static str], problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { settings: settings.to_vec(), problem: problem.into(), fix: fix.into(), ..Self::default() }
    }

    /// The same problem, seen from one table further out.
    pub fn within(mut self, step: Step) -> Self {
        self.path.insert(0, step);
        self
    }

    /// The keys of its path.
    pub fn keys(&self) -> Vec<&str> {
        self.path.iter().flat_map(Step::keys).collect()
    }

    /// Where it is and what is wrong, without the fix.
    pub fn describe(&self) -> String {
        let mut parts = Vec::from_iter(self.line.map(|line| format!("line {line}")));
        if !self.settings.is_empty() {
            parts.extend(self.path.iter().map(Step::to_string));
        } else if !self.path.is_empty() {
            let keys: Vec<&str> = self.keys().into_iter().map(shown).collect();
            parts.push(keys.join("."));
        }
        parts.push(self.problem.clone());
        parts.join(": ")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fix.as_str() {
            "" => f.write_str(&self.describe()),
            fix => write!(f, "{}; {fix}", self.describe()),
        }
    }
}

/// Collects the problems of one table.
#[derive(Debug, Default)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, settings: &[&'static str], problem: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Problem::new(settings, problem, fix));
    }

    /// Runs the checks of a table inside this one.
    pub fn within<T>(&mut self, step: Step, check: impl FnOnce(&mut Self) -> T) -> T {
        let mut inner = Self::default();
        let checked = check(&mut inner);
        self.0.extend(inner.0.into_iter().map(|problem| problem.within(step.clone())));
        checked
    }

    pub fn unless_in_range(&mut self, setting: &'static str, value: impl Into<u64>, least: u32, most: u32) {
        let value = value.into();
        if value < least.into() || value > most.into() {
            self.add(&[setting], format!("{setting} ({value}) is out of range"), format!("use {least} to {most}"));
        }
    }

    pub fn unless_positive(&mut self, setting: &'static str, span: Span) {
        if span.0.is_zero() {
            let problem = format!("{setting} ({span}) must be more than zero");
            self.add(&[setting], problem, "use a duration such as \"30s\"");
        }
    }
}
