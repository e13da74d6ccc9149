//! A failed call, and whether it may have taken effect all the same.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A call that did not succeed. The message is shown to users and stored, so it holds no secret.
#[derive(Debug, Clone, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// All that there is to say, the fix included.
    pub message: String,
    /// The end of the message, where that says what to do. It is not stored.
    #[serde(skip)]
    pub fix: Option<Box<str>>,
    /// The service's own code for the error. It is not stored.
    #[serde(skip)]
    pub code: Option<Box<str>>,
}

/// A failure equals its stored copy.
impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Throttled,
    Denied,
    Missing,
    /// Understood and turned down, or never sent.
    Refused,
    /// Turned down for a cause that passes by itself, such as a deployment in progress. It holds up no other call.
    NotYet,
    /// A timeout, a broken connection, a server error or a reply that makes no sense. A write may have taken effect.
    Uncertain,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), fix: None, code: None }
    }

    pub fn with_fix(self, fix: impl Into<Box<str>>) -> Self {
        let fix = fix.into();
        Self { message: format!("{}; {fix}", self.message), fix: Some(fix), ..self }
    }

    /// Puts words before the message, as in "queue jobs cannot be read: ".
    pub fn after(self, words: impl fmt::Display) -> Self {
        Self { message: format!("{words}{}", self.message), ..self }
    }

    /// The message without the fix.
    pub fn problem(&self) -> &str {
        let without_fix = self.fix.as_ref().and_then(|fix| self.message.strip_suffix(&format!("; {fix}")));
        without_fix.unwrap_or(&self.message)
    }

    pub fn has_code(&self, start: &str) -> bool {
        self.code.as_ref().is_some_and(|code| code.starts_with(start))
    }

    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Refused, message)
    }

    pub fn missing(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Missing, message)
    }

    pub fn not_yet(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::NotYet, message)
    }

    pub fn uncertain(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Uncertain, message)
    }

    /// For a failure on the way to a write that was therefore never sent.
    pub fn unsent(self) -> Self {
        if self.may_have_taken_effect() { Self { kind: FailureKind::Refused, ..self } } else { self }
    }

    pub fn may_have_taken_effect(&self) -> bool {
        self.kind == FailureKind::Uncertain
    }
}
