//! Headcount's queues and fleets outside AWS.
