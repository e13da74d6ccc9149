//! Brings a pool's state from format 1, which 0.1.0 wrote, to today's.

use serde_json::{Map, Value};

/// Where each value was, and where it is. They are moved in this order, so a later row sees the earlier ones' work.
///
/// Pairs that have become named fields need no row: serde reads a struct from a list of its fields.
const MOVES: [(&str, &str); 23] = [
    ("/memory/release/sent", "/memory/in_flight/sent"),
    ("/memory/waiting_since", "/memory/observe/waiting_since"),
    ("/memory/agents_since", "/memory/observe/agents_since"),
    ("/memory/release/quiet", "/memory/observe/quiet"),
    ("/memory/boot", "/memory/estimate/boot"),
    ("/memory/progress/spell/slack", "/memory/progress/spell/free_slots"),
    ("/memory/progress/spell", "/memory/estimate/stalls"),
    ("/memory/wait_target/hourly", "/memory/demand/wait_target/hourly"),
    ("/memory/wait_target/allowance", "/memory/demand/wait_target/credit"),
    ("/memory/wait_target/price/lump", "/memory/wait_target/price/burst"),
    ("/memory/wait_target/price/lumps", "/memory/wait_target/price/bursts"),
    ("/memory/wait_target/price", "/memory/demand/wait_target/price"),
    ("/memory/wait_target/job_time", "/memory/wait_target/job_times"),
    ("/memory/wait_target/flow/unreported", "/memory/wait_target/flow/from_counts"),
    ("/memory/wait_target", "/memory/estimate/traffic"),
    ("/memory/step", "/memory/demand/step"),
    ("/memory/outsiders", "/memory/allocate/ineligible"),
    ("/size", "/memory/allocate/last_size"),
    ("/asked", "/memory/allocate/asked"),
    ("/memory/adoption", "/memory/steer/adoption"),
    ("/memory/expected_size", "/memory/steer/expected_size"),
    ("/memory/release", "/memory/steer/release"),
    ("/terms", "/published"),
];

/// What is not as format 1 had it is left for the reader to refuse.
pub(crate) fn from_format_1(state: &mut Value) {
    for (from, to) in MOVES {
        if let Some(value) = take(state, from) {
            put(state, to, value);
        }
    }
}

fn take(state: &mut Value, path: &str) -> Option<Value> {
    let (parent, name) = path.rsplit_once('/')?;
    state.pointer_mut(parent)?.as_object_mut()?.remove(name)
}

fn put(state: &mut Value, path: &str, value: Value) -> Option<()> {
    let mut place = state;
    for name in path.split('/').skip(1) {
        place = place.as_object_mut()?.entry(name).or_insert_with(|| Map::new().into());
    }
    *place = value;
    Some(())
}
