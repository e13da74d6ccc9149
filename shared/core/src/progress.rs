//! Notices when more workers bring no more work done.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::situation::Situation;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {}

impl Progress {
    pub fn observe(&mut self, _situation: &Situation) -> Option<Finding> {
        None
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
