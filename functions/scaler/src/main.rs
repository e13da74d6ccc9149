//! The Lambda function that sizes the fleet.

fn main() {}
