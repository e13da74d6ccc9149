//! Headcount's queues, fleets, state and metrics on AWS.
