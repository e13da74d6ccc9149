//! The Lambda function that turns queue readings into CloudWatch metrics.

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    headcount_stack::serve(headcount_stack::publisher::run).await
}
