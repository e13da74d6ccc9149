//! What `headcount check` says.

use serde::Serialize;

/// Something that will go wrong, and its fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub severity: Severity,
    pub problem: String,
    pub fix: String,
    /// The name of the resource that is in the way, such as another scaling policy.
    #[serde(skip)]
    pub culprit: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    /// Headcount cannot do its job until this is fixed.
    Error,
}

impl Advice {
    pub fn warning(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, problem: problem.into(), fix: fix.into(), culprit: None }
    }

    pub fn error(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, problem: problem.into(), fix: fix.into(), culprit: None }
    }
}
