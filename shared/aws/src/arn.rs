//! The parts of an ARN.

use std::fmt;

/// A part that the ARN leaves out is empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    pub region: &'a str,
    pub account: &'a str,
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let ["arn", partition, service, region, account, resource] = text.splitn(6, ':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self { partition, service, region, account, resource })
    }
}

impl fmt::Display for Arn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, service, region, account, resource } = self;
        write!(f, "arn:{partition}:{service}:{region}:{account}:{resource}")
    }
}

impl crate::Aws {
    /// The same account in the ARN's region. For a name that is no ARN, in this one.
    pub fn for_arn(&self, name_or_arn: &str) -> Self {
        Arn::parse(name_or_arn).map_or_else(|| self.clone(), |arn| self.in_region(arn.region))
    }
}
