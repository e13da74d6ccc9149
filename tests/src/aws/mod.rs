//! An AWS account on an emulator: the SDK's clients, the resources that tests need, and a [`Proxy`] to put before it.

mod estate;
mod hook;
mod proxy;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateSpecification};
use aws_sdk_dynamodb::types::{AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType};
use aws_sdk_ec2::types::{InstanceType, RequestLaunchTemplateData};
use aws_sdk_sqs::config::{Credentials, SharedCredentialsProvider};
use aws_sdk_sqs::types::{Message, QueueAttributeName, SendMessageBatchRequestEntry};
use headcount_aws::{Aws, dynamodb};
use headcount_ec2::Ec2;
use headcount_testbed::{Moto, PATIENCE};

pub use estate::{query_result, steady_estate};
pub use hook::HeldInstance;
pub use proxy::{Call, Fault, Proxy};

pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];

/// Dummy credentials, and every service at `endpoint`. Nothing comes from the environment.
pub fn sdk_config(endpoint: &str) -> SdkConfig {
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::from_static(REGION))
        .endpoint_url(endpoint)
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "tests")))
        .build()
}

/// The address of one moto for the whole process. Tests that share it keep apart with [`unique`] names.
pub fn shared_moto() -> &'static str {
    static MOTO: LazyLock<Moto> = LazyLock::new(|| Moto::start().expect("moto starts"));
    MOTO.url()
}

pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", fastrand::u32(..))
}

/// Sets things up and looks at them, as a user would. Its connections belong to the runtime that first uses it.
pub struct Account {
    /// Has the clients, as in `aws.sqs_client()`, with time limits that suit a busy machine.
    pub aws: Aws,
    pub ec2: Ec2,
    _in_turn: Proxy,
}

impl Account {
    pub fn at(endpoint: &str) -> Result<Self> {
        let in_turn = Proxy::start(endpoint)?;
        let patient = TimeoutConfig::builder().operation_attempt_timeout(PATIENCE).operation_timeout(PATIENCE).build();
        let aws = Aws::new(sdk_config(in_turn.url()).into_builder().timeout_config(patient).build());
        Ok(Self { ec2: Ec2::new(&aws), aws, _in_turn: in_turn })
    }

    /// Returns its URL. A name that ends in `.fifo` makes a FIFO queue.
    pub async fn create_queue(&self, name: &str, attributes: &[(&str, &str)]) -> Result<String> {
        let fifo = name.ends_with(".fifo").then_some(&("FifoQueue", "true"));
        let attributes =
            attributes.iter().chain(fifo).map(|&(name, value)| (QueueAttributeName::from(name), value.to_owned()));
        let request = self.aws.sqs_client().create_queue().queue_name(name).set_attributes(Some(attributes.collect()));
        request.send().await?.queue_url.context("no queue URL")
    }

    /// On a FIFO queue they all go to one group.
    pub async fn send(&self, url: &str, bodies: impl IntoIterator<Item = impl ToString>) -> Result<()> {
        let entry = |body: String| {
            let entry = SendMessageBatchRequestEntry::builder().id(unique("m")).message_body(body);
            let fifo = url.ends_with(".fifo");
            entry
                .set_message_group_id(fifo.then(|| "one".to_owned()))
                .set_message_deduplication_id(fifo.then(|| unique("d")))
                .build()
        };
        let entries = bodies.into_iter().map(|body| entry(body.to_string())).collect::<Result<Vec<_>, _>>()?;
        for batch in entries.chunks(10) {
            let reply = self
                .aws
                .sqs_client()
                .send_message_batch()
                .queue_url(url)
                .set_entries(Some(batch.to_vec()))
                .send()
                .await?;
            anyhow::ensure!(reply.failed.is_empty(), "messages were rejected: {:?}", reply.failed);
        }
        Ok(())
    }

    /// Takes up to `most` messages, which then count as running for an hour.
    pub async fn receive(&self, url: &str, most: usize) -> Result<Vec<Message>> {
        const HOUR: Duration = Duration::from_secs(3600);
        let mut taken = Vec::new();
        while taken.len() < most {
            let request =
                self.aws.sqs_client().receive_message().queue_url(url).visibility_timeout(HOUR.as_secs() as i32);
            let reply = request.max_number_of_messages((most - taken.len()).min(10) as i32).send().await?;
            if reply.messages().is_empty() {
                break;
            }
            taken.extend(reply.messages.unwrap_or_default());
        }
        Ok(taken)
    }

    pub async fn delete(&self, url: &str, messages: &[Message]) -> Result<()> {
        for message in messages {
            self.aws
                .sqs_client()
                .delete_message()
                .queue_url(url)
                .set_receipt_handle(message.receipt_handle.clone())
                .send()
                .await?;
        }
        Ok(())
    }

    /// Makes a launch template, and returns its id.
    pub async fn create_launch_template(&self, name: &str) -> Result<String> {
        let data = RequestLaunchTemplateData::builder().image_id("ami-12c6146b").instance_type(InstanceType::T3Micro);
        let request = self.ec2.client().create_launch_template().launch_template_name(name);
        let template = request.launch_template_data(data.build()).send().await?.launch_template;
        template.and_then(|template| template.launch_template_id).context("no launch template id")
    }

    /// A group over both [`ZONES`], with MinSize 0 and MaxSize `max`.
    pub async fn create_group(&self, name: &str, desired: i32, max: i32) -> Result<()> {
        let template =
            LaunchTemplateSpecification::builder().launch_template_id(self.create_launch_template(name).await?);
        (self.aws.autoscaling_client().create_auto_scaling_group().auto_scaling_group_name(name))
            .launch_template(template.version("1").build())
            .set_availability_zones(Some(ZONES.map(str::to_owned).into()))
            .min_size(0)
            .desired_capacity(desired)
            .max_size(max)
            .send()
            .await?;
        Ok(())
    }

    pub async fn group(&self, name: &str) -> Result<AutoScalingGroup> {
        let reply =
            self.aws.autoscaling_client().describe_auto_scaling_groups().auto_scaling_group_names(name).send().await?;
        reply.auto_scaling_groups.unwrap_or_default().pop().with_context(|| format!("no group {name}"))
    }

    pub async fn desired(&self, name: &str) -> Result<i32> {
        self.group(name).await?.desired_capacity.context("no desired capacity")
    }

    pub async fn set_desired(&self, name: &str, to: i32) -> Result<()> {
        self.aws
            .autoscaling_client()
            .set_desired_capacity()
            .auto_scaling_group_name(name)
            .desired_capacity(to)
            .send()
            .await?;
        Ok(())
    }

    pub async fn instance_ids(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.group(name).await?.instances().iter().filter_map(|instance| instance.instance_id.clone()).collect())
    }

    /// A table for Headcount's state.
    pub async fn create_table(&self, name: &str) -> Result<()> {
        let key = dynamodb::PARTITION_KEY;
        (self.aws.dynamodb_client().create_table().table_name(name).billing_mode(BillingMode::PayPerRequest))
            .attribute_definitions(
                AttributeDefinition::builder().attribute_name(key).attribute_type(ScalarAttributeType::S).build()?,
            )
            .key_schema(KeySchemaElement::builder().attribute_name(key).key_type(KeyType::Hash).build()?)
            .send()
            .await?;
        Ok(())
    }
}
