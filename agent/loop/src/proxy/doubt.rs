//! Why a worker that holds no message may yet have a job. Only a graceful stop settles that.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    NeverPolled,
    OtherQueue,
    DeletesFirst,
    Lapsed,
    Inherited,
    NotAsking,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverPolled => "it has not polled every --queue through the proxy",
            Self::OtherQueue => "it reads a queue that no --queue names",
            Self::DeletesFirst => {
                "it may delete a message before its job is done (if it never does, add --deletes-last)"
            }
            Self::Lapsed => "it let a message's visibility timeout run out, and that job may still be running",
            Self::Inherited => "it may still have a job from before this guard started",
            Self::NotAsking => "it has not polled since its last job",
        })
    }
}
