//! What a tick did, for logs, metrics, the audit queue and `explain`.

use std::fmt;

use headcount_core::{Action, Failure, Reason, Summary};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::lenient;

/// How one pool's tick went.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PoolReport {
    pub pool: String,
    /// `None` if another run holds the pool, or its state could not be read.
    pub decision: Option<Decision>,
    /// Of the store and the audit queue.
    pub errors: Vec<Failure>,
}

impl PoolReport {
    /// Whether something could not be read or changed.
    pub fn failed(&self) -> bool {
        !self.errors.is_empty() || self.decision.as_ref().is_some_and(Decision::failed)
    }

    /// Whether the pool was read and its actions succeeded.
    pub fn is_heartbeat(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| !decision.failed())
    }

    /// Whether the next tick should come within seconds.
    pub fn is_handshaking(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.summary.handshaking)
    }
}

impl fmt::Display for PoolReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<String> = self.decision.iter().map(Decision::to_string).collect();
        parts.extend(self.errors.iter().map(Failure::to_string));
        if parts.is_empty() {
            parts.push("another run holds the lease".to_owned());
        }
        write!(f, "{}: {}", self.pool, printable(&parts.join("; ")))
    }
}

/// What was seen, what was decided and what came of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub at: Timestamp,
    #[serde(default)]
    pub rule: String,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub summary: Summary,
    #[serde(default, deserialize_with = "lenient::reasons")]
    pub reasons: Vec<Reason>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub outcomes: Vec<Outcome>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub action: Action,
    #[serde(flatten)]
    pub result: Effect,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Effect {
    Done,
    DryRun,
    /// The fleet refused the size that was asked for, and took this smaller one. `failure` ended the search.
    Partly {
        size: u32,
        failure: Failure,
    },
    /// Not done, as the last check before the call spoke against it.
    Withheld {
        why: String,
    },
    Failed {
        failure: Failure,
    },
}

impl Effect {
    /// Whether the call failed in a way that leaves its effect unknown.
    pub(crate) fn is_uncertain(&self) -> bool {
        matches!(self, Self::Failed { failure } if failure.may_have_taken_effect())
    }
}

/// A stored or printed decision lists this many reasons and outcomes at most.
const LISTED: usize = 20;

impl Decision {
    pub fn failed(&self) -> bool {
        self.reasons.iter().any(Reason::is_failure)
            || self.outcomes.iter().any(|outcome| matches!(outcome.result, Effect::Failed { .. }))
    }

    /// Workers ended, or given up by lowering the desired size.
    pub fn released(&self) -> u32 {
        let done = self.outcomes.iter().filter(|outcome| outcome.result == Effect::Done);
        done.map(|outcome| match outcome.action {
            Action::Release { .. } => 1,
            Action::Resize { from, to, .. } => from.saturating_sub(to),
            _ => 0,
        })
        .sum()
    }

    /// The reasons as one line.
    pub fn why(&self) -> String {
        listed(self.reasons.iter())
    }

    /// The actions and their results as one line.
    pub fn what(&self) -> String {
        let mut notable = self.notable().peekable();
        if notable.peek().is_none() { "no change".to_owned() } else { listed(notable) }
    }

    /// The outcomes but for upkeep that went well.
    pub fn notable(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes
            .iter()
            .filter(|outcome| !outcome.action.is_upkeep() || matches!(outcome.result, Effect::Failed { .. }))
    }

    /// A copy whose size does not grow with the fleet's. Failures come first, so that none is dropped for a success.
    pub(crate) fn abridged(&self) -> Self {
        let mut outcomes: Vec<&Outcome> = self.notable().collect();
        outcomes.sort_by_key(|outcome| !matches!(outcome.result, Effect::Failed { .. }));
        let small =
            |outcome: &&Outcome| !matches!(&outcome.action, Action::Protect { workers, .. } if workers.len() > LISTED);
        let mut per_worker = 0;
        let reasons = self.reasons.iter().filter(|reason| {
            per_worker += usize::from(reason.worker().is_some());
            reason.worker().is_none() || per_worker <= LISTED
        });
        Self {
            at: self.at,
            rule: self.rule.clone(),
            summary: self.summary.clone(),
            reasons: reasons.cloned().collect(),
            outcomes: outcomes.into_iter().filter(small).take(LISTED).cloned().collect(),
        }
    }

    /// One entry for each action that was tried, and one for a change that somebody else made.
    pub(crate) fn audit_entries(&self, pool: &str) -> Vec<AuditEntry> {
        let entry = |outcome: Option<&Outcome>, done: String| {
            let subject = outcome.and_then(|outcome| outcome.action.worker());
            let concerns = |reason: &&Reason| reason.worker().is_none_or(|worker| Some(worker) == subject);
            let reasons: Vec<Reason> = self.reasons.iter().filter(concerns).cloned().collect();
            AuditEntry {
                format: 1,
                time: self.at,
                pool: pool.to_owned(),
                rule: self.rule.clone(),
                seen: self.summary.clone(),
                done,
                outcome: outcome.cloned(),
                reason: listed(reasons.iter()),
                reasons,
            }
        };
        let outside = self.reasons.iter().filter(|reason| reason.is_outside_change());
        let tried =
            self.notable().filter(|outcome| !matches!(outcome.result, Effect::DryRun | Effect::Withheld { .. }));
        let outside = outside.map(|reason| entry(None, reason.to_string()));
        outside.chain(tried.map(|outcome| entry(Some(outcome), outcome.to_string()))).collect()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.what(), self.why())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.result {
            Effect::Done => write!(f, "{}", self.action),
            Effect::DryRun => write!(f, "would {}", self.action),
            Effect::Partly { size, failure } => write!(f, "tried to {}, and got {size}: {failure}", self.action),
            Effect::Withheld { why } => write!(f, "did not {}: {why}", self.action),
            Effect::Failed { failure } => write!(f, "failed to {}: {failure}", self.action),
        }
    }
}

/// One message on the audit queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub format: u32,
    pub time: Timestamp,
    pub pool: String,
    pub rule: String,
    pub seen: Summary,
    /// What was done, in words.
    pub done: String,
    /// The action and its result. Absent for a change that somebody else made.
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
    pub reason: String,
    pub reasons: Vec<Reason>,
}

fn listed(mut parts: impl Iterator<Item = impl fmt::Display>) -> String {
    let mut texts: Vec<String> = parts.by_ref().take(LISTED).map(|part| part.to_string()).collect();
    match parts.count() {
        0 => {}
        more => texts.push(format!("and {more} more")),
    }
    printable(&texts.join("; "))
}

/// Names and servers' messages are other people's text: they must not start a line or steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
