//! The Lambda function that turns queue readings into CloudWatch metrics.

fn main() {}
