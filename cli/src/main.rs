//! A queue-driven autoscaler that spares busy workers.

fn main() {}
