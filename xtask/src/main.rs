//! The project's tasks: demo, test, bench and dist.

fn main() {}
