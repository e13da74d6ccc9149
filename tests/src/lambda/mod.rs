//! The stack without CloudFormation or Lambda: the real function binaries, driven as the real template says.

mod host;
mod template;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use host::Function;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
pub use template::{Template, arn, text_of};

use crate::aws::Account;

/// Where the functions of a stack find AWS. Each role has its own address, so that their calls can be told apart.
#[derive(Clone)]
pub struct Site {
    pub scaler_endpoint: String,
    pub publisher_endpoint: String,
    /// The folder of the two binaries.
    pub binaries: PathBuf,
    /// Runs `function-with-clock` in their place.
    pub movable_clock: bool,
}

impl Site {
    /// With the binaries that cargo built.
    pub fn at(endpoint: &str) -> Result<Self> {
        headcount_testbed::binary("publisher")?;
        let binaries = headcount_testbed::binary("scaler")?.with_file_name("");
        Ok(Self {
            scaler_endpoint: endpoint.to_owned(),
            publisher_endpoint: endpoint.to_owned(),
            binaries,
            movable_clock: false,
        })
    }

    /// A cold start of one of the template's functions.
    pub async fn start(&self, template: &Template, id: &str) -> Result<Function> {
        let properties = template.properties(id).context("a function has no condition")?;
        let code = text_of(&properties["CodeUri"]);
        let name = code.trim_start_matches("functions/");
        let is_publisher = properties["Role"] == template.value_of("PublisherRole.Arn");
        let endpoint = if is_publisher { &self.publisher_endpoint } else { &self.scaler_endpoint };
        let mut environment = template.environment();
        let mut binary = self.binaries.join(name);
        if self.movable_clock {
            environment.insert("FUNCTION".to_owned(), name.to_owned());
            binary = headcount_testbed::binary("function-with-clock")?;
        }
        Function::start(&binary, &environment, endpoint).await
    }
}

pub struct Stack {
    pub template: Template,
    pub site: Site,
    pub scaler: Function,
    pub publisher: Function,
    pub setup: Function,
    /// How far the functions' clock runs ahead.
    ahead: SignedDuration,
    /// The setup function's patience follows from this, so a test of a failure shortens it.
    pub setup_timeout: Duration,
}

impl Stack {
    /// Makes the table and starts the functions. Nothing is steered until [`Self::deploy`].
    pub async fn create(site: Site, account: &Account, template: Template) -> Result<Self> {
        account.create_table(&template.value_of("StateTable")).await?;
        Ok(Self {
            scaler: site.start(&template, "ScalerFunction").await?,
            publisher: site.start(&template, "PublisherFunction").await?,
            setup: site.start(&template, "SetupFunction").await?,
            ahead: SignedDuration::ZERO,
            setup_timeout: timeout_of(&template, "SetupFunction"),
            template,
            site,
        })
    }

    /// Replaces the deployed binaries, whose clock nothing can move, by cold starts of `function-with-clock`.
    pub async fn use_movable_clock(&mut self) -> Result<()> {
        self.site.movable_clock = true;
        self.scaler = self.site.start(&self.template, "ScalerFunction").await?;
        self.publisher = self.site.start(&self.template, "PublisherFunction").await?;
        self.setup = self.site.start(&self.template, "SetupFunction").await?;
        Ok(())
    }

    /// Creates or updates the custom resources. The error is the reason that CloudFormation would show.
    pub async fn deploy(&mut self) -> Result<()> {
        let request = if self.template.attributes.contains_key("Adoption.Warnings") { "Update" } else { "Create" };
        for id in ["Settings", "Adoption"] {
            let data = self.request(request, id).await?;
            let attributes = data.as_object().into_iter().flatten();
            self.template.attributes.extend(attributes.map(|(name, value)| (format!("{id}.{name}"), text_of(value))));
        }
        Ok(())
    }

    /// Deploys again with these parameters, and the defaults for the rest.
    pub async fn update(&mut self, parameters: &[(&str, &str)]) -> Result<()> {
        let attributes = self.template.attributes.clone();
        self.template = Template::new(&self.template.stack_name, parameters)?;
        self.template.attributes = attributes;
        self.deploy().await
    }

    pub async fn delete(&self) -> Result<()> {
        if self.template.attributes.contains_key("Settings.Source") {
            self.request("Delete", "Adoption").await?;
        }
        self.request("Delete", "Settings").await.map(drop)
    }

    async fn request(&self, request: &str, id: &str) -> Result<Value> {
        let event = json!({
            "RequestType": request,
            "RequestId": fastrand::u64(..).to_string(),
            "StackId": self.template.stack_id(),
            "LogicalResourceId": id,
            "ResourceType": self.template.document["Resources"][id]["Type"],
            "ResourceProperties": self.template.properties(id),
            "clock_ahead_s": self.ahead.as_secs(),
        });
        let answer = self.setup.request(event.clone(), self.setup_timeout).await?;
        ensure!(["RequestId", "StackId", "LogicalResourceId"].iter().all(|key| answer[key] == event[key]), "{answer}");
        ensure!(answer["PhysicalResourceId"] == "headcount", "{answer}");
        ensure!(answer["Status"] == "SUCCESS", "{}", text_of(&answer["Reason"]));
        Ok(answer["Data"].clone())
    }

    /// What the schedule sends.
    pub fn scheduled_event(&self) -> Value {
        json!({ "source": "aws.events", "detail-type": "Scheduled Event", "clock_ahead_s": self.ahead.as_secs() })
    }

    /// One scheduled run of the scaler. Returns the log lines of its decisions.
    pub async fn scale(&self) -> Result<Vec<Value>> {
        self.scale_for(timeout_of(&self.template, "ScalerFunction")).await
    }

    pub async fn scale_for(&self, timeout: Duration) -> Result<Vec<Value>> {
        let before = self.decisions().len();
        self.scaler.invoke(self.scheduled_event(), timeout).await?;
        Ok(self.decisions().split_off(before))
    }

    pub async fn publish(&self) -> Result<()> {
        self.publisher.invoke(self.scheduled_event(), timeout_of(&self.template, "PublisherFunction")).await
    }

    /// The scaler's log lines that tell of a decision.
    pub fn decisions(&self) -> Vec<Value> {
        self.scaler.log().into_iter().filter(|line| line["target"] == "headcount::decision").collect()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.ahead
    }

    /// Moves the functions' clock, to within a second.
    pub fn set_clock(&mut self, to: Timestamp) {
        let ahead = SignedDuration::from_secs(to.as_second() - Timestamp::now().as_second());
        self.advance_clock(ahead - self.ahead);
    }

    pub fn advance_clock(&mut self, by: SignedDuration) {
        assert!(self.site.movable_clock, "the deployed binaries keep real time; call use_movable_clock first");
        self.ahead += by;
    }
}

fn timeout_of(template: &Template, function: &str) -> Duration {
    let seconds = template.document["Resources"][function]["Properties"]["Timeout"].as_u64();
    Duration::from_secs(seconds.expect("every function states its timeout"))
}
