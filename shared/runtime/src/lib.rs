//! Connects a Headcount configuration to its back ends and runs it.
