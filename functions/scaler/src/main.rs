//! The Lambda function that sizes the fleets. It also answers CloudFormation when the stack is deployed or deleted.

use headcount_stack::{SystemClock, scaler, serve};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve(SystemClock, scaler::run).await
}
