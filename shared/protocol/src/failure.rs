//! A failed call, and whether it may have taken effect all the same.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A call that did not succeed. The message is shown to users and stored, so it holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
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
        Self { kind, message: message.to_string() }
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
        if self.may_have_taken_effect() { Self::refused(self.message) } else { self }
    }

    pub fn may_have_taken_effect(&self) -> bool {
        self.kind == FailureKind::Uncertain
    }
}
