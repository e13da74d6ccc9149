//! Runs or guards a worker's jobs so that Headcount never ends a busy one.
