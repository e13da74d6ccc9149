//! The Lambda function that turns queue readings into CloudWatch metrics.

use headcount_stack::{SystemClock, publisher, serve};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve(SystemClock, publisher::run).await
}
