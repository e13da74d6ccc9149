//! Headcount's configuration and its one pure decision.
