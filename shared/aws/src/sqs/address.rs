//! An SQS queue's URL, ARN or name. Nothing else takes one apart.

use headcount_core::redact::is_plain;
use headcount_core::spec::Problem;
use url::Url;

use crate::Arn;

const MAX_NAME_BYTES: usize = 80;
const FIFO: &str = ".fifo";
const NOT_SHOWN: &str = "not shown, as it may hold a secret";

/// What a queue's URL, ARN or name says. What it leaves out is the caller's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SqsAddress<'a> {
    pub name: &'a str,
    pub region: Option<&'a str>,
    pub account: Option<&'a str>,
    /// If it was given as one.
    pub url: Option<&'a str>,
}

impl<'a> SqsAddress<'a> {
    /// `None` for what is no address, or has credentials in it. [`sqs_problem`] says so to a user.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim();
        let address = match Arn::parse(text) {
            Some(Arn { service: "sqs", region, account, resource, .. }) => {
                let stated = |part: &'a str| Some(part).filter(|part| !part.is_empty());
                Self { name: resource, region: stated(region), account: stated(account), url: None }
            }
            _ if text.contains(':') => Self::from_url(text.trim_end_matches('/'))?,
            _ => Self { name: text, ..Self::default() },
        };
        let stem = address.name.strip_suffix(FIFO).unwrap_or(address.name);
        let is_name = !stem.is_empty() && stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        (is_name && address.name.len() <= MAX_NAME_BYTES).then_some(address)
    }

    /// What the address leaves out is taken from `home`.
    pub fn arn(&self, home: Arn<'a>) -> Arn<'a> {
        let region = self.region.unwrap_or(home.region);
        let account = self.account.unwrap_or(home.account);
        Arn { service: "sqs", region, account, resource: self.name, ..home }
    }

    fn from_url(url: &'a str) -> Option<Self> {
        let (_, rest) = url.split_once("://").filter(|_| is_plain_url(url))?;
        let (host, path) = rest.split_once('/')?;
        let mut segments = path.rsplit('/');
        let name = segments.next()?;
        Some(Self { name, region: region_of(host), account: segments.next(), url: Some(url) })
    }
}

fn region_of(host: &str) -> Option<&str> {
    match host.split(['.', ':']).collect::<Vec<_>>()[..] {
        ["queue", "amazonaws", "com", ..] => Some("us-east-1"),
        ["sqs" | "sqs-fips", region, "amazonaws" | "api", ..]
        | [_, "sqs", region, "vpce", "amazonaws", ..]
        | [region, "queue", "amazonaws", ..] => Some(region),
        _ => None,
    }
}

/// Whether it is an HTTP URL with no user, query or fragment, which is where credentials go.
fn is_plain_url(text: &str) -> bool {
    !text.contains(['@', '?', '#']) && Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// What a message may quote of something that was given as an address. Celery's own has the keys in it, as in
/// `sqs://KEY:SECRET@`, and so may any piece of that.
pub fn sqs_shown(address: &str) -> &str {
    let address = address.trim();
    let may_be_keys =
        address.contains([':', '/', '+', '=', '@']) && !address.starts_with("arn:") && !is_plain_url(address);
    if is_plain(address) && !may_be_keys { address } else { NOT_SHOWN }
}

pub fn is_fifo(address: &str) -> bool {
    sqs_queue_name(address).ends_with(FIFO)
}

/// The name at the end of an SQS queue's URL or ARN. It is safe to show, whatever was given.
pub fn sqs_queue_name(address: &str) -> &str {
    SqsAddress::parse(address).map_or_else(|| sqs_shown(address), |address| address.name)
}

pub fn sqs_problem(setting: &'static str, address: &str) -> Option<Problem> {
    if SqsAddress::parse(address).is_some() {
        return None;
    }
    Some(match sqs_shown(address) {
        NOT_SHOWN => Problem::new(
            &[setting],
            format!("{setting} ({NOT_SHOWN}) is no SQS queue"),
            "give its URL, ARN or name, and leave the credentials to a role, a profile or the AWS_ variables",
        ),
        shown => {
            Problem::new(&[setting], format!("{setting} ({shown:?}) is no SQS queue"), "give its URL, ARN or name")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_and_the_account_come_from_the_address() {
        for (text, region) in [
            ("https://sqs.eu-west-1.amazonaws.com/111122223333/jobs/", Some("eu-west-1")),
            ("https://sqs.cn-north-1.amazonaws.com.cn/111122223333/jobs", Some("cn-north-1")),
            ("https://sqs-fips.us-east-2.amazonaws.com/111122223333/jobs", Some("us-east-2")),
            ("https://sqs.eu-west-2.api.aws/111122223333/jobs", Some("eu-west-2")),
            ("https://vpce-1a2b.sqs.us-east-2.vpce.amazonaws.com/111122223333/jobs", Some("us-east-2")),
            ("https://ap-south-1.queue.amazonaws.com/111122223333/jobs", Some("ap-south-1")),
            ("https://queue.amazonaws.com/111122223333/jobs", Some("us-east-1")),
            ("arn:aws:sqs:sa-east-1:111122223333:jobs", Some("sa-east-1")),
            ("http://127.0.0.1:4566/111122223333/jobs", None),
        ] {
            let address = SqsAddress::parse(text).unwrap();
            assert_eq!(
                (address.name, address.region, address.account),
                ("jobs", region, Some("111122223333")),
                "{text}"
            );
        }
        assert_eq!(SqsAddress::parse(" a.fifo "), Some(SqsAddress { name: "a.fifo", ..SqsAddress::default() }));
    }
}
