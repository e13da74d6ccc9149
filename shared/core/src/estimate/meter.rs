//! Turns running totals into what happened since the last tick.

use serde::{Deserialize, Serialize};

use crate::model::Jobs;
use crate::observe::JobSignal;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Meter(Option<Totals>);

/// As they were last read. They are lists to be short when stored.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Totals {
    /// In the order of [`Delta`]'s fields, with times in milliseconds.
    Reported([u64; 5]),
    /// The jobs that have ended, and those that are running.
    Counted(u64, Jobs),
}

/// What the totals gained between two readings. A counter knows only the first two.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Delta {
    pub started: f64,
    pub completed: f64,
    pub failed: f64,
    pub busy_s: f64,
    pub waited_s: f64,
}

impl Meter {
    /// `None` unless both this reading and the last are known, and the totals have not begun anew.
    pub fn read(&mut self, signal: JobSignal, running: Jobs) -> Option<Delta> {
        let before = self.0;
        self.0 = match signal {
            JobSignal::Reported(tally) => {
                Some(Totals::Reported([tally.started, tally.completed, tally.failed, tally.busy_ms, tally.waited_ms]))
            }
            JobSignal::Counters(finished) => Some(Totals::Counted(finished, running)),
            JobSignal::ReportsMissing | JobSignal::CountsOnly | JobSignal::Hidden => None,
        };
        match before.zip(self.0)? {
            (Totals::Reported(before), Totals::Reported(now)) => {
                let gain = |index: usize| Some(now[index].checked_sub(before[index])? as f64);
                Some(Delta {
                    started: gain(0)?,
                    completed: gain(1)?,
                    failed: gain(2)?,
                    busy_s: gain(3)? / 1000.0,
                    waited_s: gain(4)? / 1000.0,
                })
            }
            (Totals::Counted(before, were_running), Totals::Counted(now, _)) => {
                let completed = now.checked_sub(before)? as f64;
                let started = (completed + running.as_f64() - were_running.as_f64()).max(0.0);
                Some(Delta { started, completed, ..Delta::default() })
            }
            _ => None,
        }
    }
}
