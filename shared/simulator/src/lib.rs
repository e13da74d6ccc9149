//! Replays job traces through Headcount's decision in virtual time.
