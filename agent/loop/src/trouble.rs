//! Why a worker cannot take jobs although it would.

use headcount_protocol::Grant;

const QUEUES_NAMED: usize = 8;

/// The present cause, which is logged when it comes and when it goes.
#[derive(Default)]
pub(crate) struct Trouble(Option<String>);

impl Trouble {
    pub fn set(&mut self, cause: Option<String>) {
        match &cause {
            _ if cause == self.0 => {}
            Some(cause) => tracing::error!("{cause}"),
            None => tracing::info!("no longer so: {}", self.0.as_deref().unwrap_or_default()),
        }
        self.0 = cause;
    }

    pub fn get(&self) -> Option<String> {
        self.0.clone()
    }
}

/// The complaint about a `--queue` that the pool does not list, as no grant will ever open it.
pub(crate) fn unlisted(queue: &str, grant: &Grant) -> Option<String> {
    let is_listed = grant.lane_of(queue).is_some();
    (!is_listed).then(|| format!("--queue {queue:?} is not in the pool, which has {}; name those", queues_of(grant)))
}

pub(crate) fn queues_of(grant: &Grant) -> String {
    let names: Vec<&str> = grant.lanes.iter().flat_map(|lane| &lane.queues).map(String::as_str).collect();
    match names.split_at_checked(QUEUES_NAMED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
