//! The flags that say which AWS account and region a command is about.

use std::sync::OnceLock;

use anyhow::Result;
use headcount_aws::Aws;
use headcount_runtime::Connector;

use crate::Usage;

#[derive(clap::Args)]
pub struct Account {
    /// An AWS profile, in place of AWS_PROFILE and of keys in the environment
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// An AWS region, in place of AWS_REGION and of the profile's
    #[arg(long, global = true, value_name = "NAME", value_parser = parse_region)]
    region: Option<String>,
    /// Loaded if either flag is given. Otherwise a command that has no use for AWS must not look for it.
    #[arg(skip)]
    flagged: OnceLock<Aws>,
}

/// A region becomes part of a host's name.
fn parse_region(text: &str) -> Result<String, &'static str> {
    let region = text.trim().to_lowercase();
    let is_name = region.contains('-')
        && region.ends_with(|c: char| c.is_ascii_digit())
        && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if is_name { Ok(region) } else { Err("write a region as in eu-west-1") }
}

impl Account {
    /// Comes before [`Self::connector`].
    pub async fn load(&self) -> Result<()> {
        if self.profile.is_some() || self.region.is_some() {
            let aws = Aws::load_as(self.profile.as_deref(), self.region.as_deref()).await;
            let aws = aws.map_err(|failure| Usage(format!("--profile: {failure}")))?;
            self.flagged.get_or_init(|| aws);
        }
        Ok(())
    }

    pub fn connector(&self) -> Connector {
        match self.flagged.get() {
            Some(aws) => Connector::new().with_aws(aws.clone()),
            None => Connector::new(),
        }
    }

    /// The same flags, to end a command that is suggested.
    pub fn flags(&self) -> String {
        let flag =
            |(name, value): (&str, &Option<String>)| Some(format!(" --{name} {}", shell_words::quote(value.as_ref()?)));
        [("profile", &self.profile), ("region", &self.region)].into_iter().filter_map(flag).collect()
    }
}
