//! A deployed Headcount stack, found by its name.

use std::collections::BTreeMap;

use headcount_core::Failure;

use crate::{Aws, call};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stack {
    /// Its ARN, which is also what the owner tag of its fleets says.
    pub id: String,
    pub state_table: String,
    pub parameters: BTreeMap<String, String>,
}

impl Aws {
    /// A stack that does not exist, or is not Headcount's, is `Missing`.
    pub async fn stack(&self, name: &str) -> Result<Stack, Failure> {
        let request = aws_sdk_cloudformation::Client::new(self.config()).describe_stacks().stack_name(name);
        let stacks = call("cloudformation:DescribeStacks", format!("stack {name}"), request.send()).await?.stacks;
        let found = stacks.unwrap_or_default().pop().and_then(|stack| {
            let table = stack.outputs().iter().find(|output| output.output_key() == Some("StateTable"))?;
            let pairs =
                stack.parameters().iter().filter_map(|set| set.parameter_key.clone().zip(set.parameter_value.clone()));
            let parameters = pairs.collect();
            Some(Stack { id: stack.stack_id.clone()?, state_table: table.output_value.clone()?, parameters })
        });
        found.ok_or_else(|| {
            Failure::missing(format!(
                "stack {name} has no StateTable output; name a Headcount stack whose deploy has ended"
            ))
        })
    }

    /// The name of the role that the stack's scaler runs as.
    pub async fn scaler_role(&self, stack: &Stack) -> Result<String, Failure> {
        let request = aws_sdk_cloudformation::Client::new(self.config()).describe_stack_resource();
        let request = request.stack_name(&stack.id).logical_resource_id("ScalerRole");
        let role =
            call("cloudformation:DescribeStackResource", "ScalerRole", request.send()).await?.stack_resource_detail;
        role.and_then(|role| role.physical_resource_id).ok_or_else(|| Failure::missing("the stack has no ScalerRole"))
    }
}
