//! A deployed Headcount stack, found by its name.

use headcount_core::Failure;
use headcount_core::cost::Deployment;

use crate::{Aws, call};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stack {
    /// Its ARN, which is also what the owner tag of its fleets says.
    pub id: String,
    pub state_table: String,
    pub deployment: Deployment,
}

impl Aws {
    /// A stack that does not exist, or is not Headcount's, is `Missing`.
    pub async fn stack(&self, name: &str) -> Result<Stack, Failure> {
        let request = aws_sdk_cloudformation::Client::new(self.config()).describe_stacks().stack_name(name);
        let stacks = call("cloudformation:DescribeStacks", format!("stack {name}"), request.send()).await?.stacks;
        let found = stacks.unwrap_or_default().pop().and_then(|stack| {
            let table = stack.outputs().iter().find(|output| output.output_key() == Some("StateTable"))?;
            let is_set = |key, value| {
                stack
                    .parameters()
                    .iter()
                    .any(|set| (set.parameter_key(), set.parameter_value()) == (Some(key), Some(value)))
            };
            let deployment =
                Deployment { dashboard: is_set("Dashboard", "true"), arm64: is_set("Architecture", "arm64") };
            Some(Stack { id: stack.stack_id.clone()?, state_table: table.output_value.clone()?, deployment })
        });
        found.ok_or_else(|| {
            Failure::missing(format!(
                "stack {name} has no StateTable output; name a Headcount stack whose deploy has ended"
            ))
        })
    }

    /// The name of the role that the stack's scaler runs as.
    pub(super) async fn scaler_role(&self, stack: &Stack) -> Result<String, Failure> {
        let request = aws_sdk_cloudformation::Client::new(self.config()).describe_stack_resource();
        let request = request.stack_name(&stack.id).logical_resource_id("ScalerRole");
        let role =
            call("cloudformation:DescribeStackResource", "ScalerRole", request.send()).await?.stack_resource_detail;
        role.and_then(|role| role.physical_resource_id).ok_or_else(|| Failure::missing("the stack has no ScalerRole"))
    }
}
