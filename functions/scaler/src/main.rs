//! The Lambda function that sizes the fleets. It also answers CloudFormation when the stack is deployed or deleted.

use headcount_stack::{scaler, serve, setup};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve(async |stack, invocation| match setup::is_request(&invocation) {
        true => setup::run(stack, invocation).await,
        false => scaler::run(stack, invocation).await,
    })
    .await
}
