//! An HTTP reply, and what its status means.

use headcount_core::{Failure, FailureKind};
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

use crate::failures::{Redactor, too_large};

/// Untyped JSON takes many times its size in memory, so less of it is read.
const UNTYPED_BYTES: usize = 1 << 20;

pub(crate) struct Reply {
    /// Who answered, as in "RabbitMQ at https://rabbit:15671".
    pub source: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub redactor: Redactor,
}

impl Reply {
    pub fn ok(self) -> Result<Self, Failure> {
        if self.status.is_success() { Ok(self) } else { Err(self.failure()) }
    }

    /// Gives a 404 the words of `missing`.
    pub fn found(self, missing: impl FnOnce() -> String) -> Result<Self, Failure> {
        match self.status {
            StatusCode::NOT_FOUND => Err(Failure::missing(format!("{} has no {}", self.source, missing()))),
            _ => self.ok(),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.redactor.parse(&self.source, &self.body)
    }

    /// As [`Self::json`], for a type that holds a `serde_json::Value`.
    pub fn untyped_json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.check_small()?;
        self.json()
    }

    pub fn check_small(&self) -> Result<(), Failure> {
        if self.body.len() > UNTYPED_BYTES { Err(too_large(&self.source, UNTYPED_BYTES)) } else { Ok(()) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The service's own words on an error.
    pub fn message(&self) -> Option<String> {
        let body: serde_json::Value = self.untyped_json().unwrap_or_default();
        let said = ["message", "reason", "error_description"].iter().find_map(|key| body[key].as_str());
        said.or(self.header("x-ms-error-code")).map(|text| self.redactor.quote(text))
    }

    pub fn failure(&self) -> Failure {
        let (kind, fix) = match self.status.as_u16() {
            300..400 => (FailureKind::Refused, "; redirects are not followed, so give the address that it leads to"),
            401 | 403 => (FailureKind::Denied, "; check the credentials and what they may do"),
            404 | 410 => (FailureKind::Missing, ""),
            429 => (FailureKind::Throttled, ""),
            400..500 => (FailureKind::Refused, ""),
            _ => (FailureKind::Uncertain, ""),
        };
        let said = self.message().map(|message| format!(" ({message})")).unwrap_or_default();
        Failure::new(kind, format!("{} answered {}{said}{fix}", self.source, self.status))
    }
}

/// `base` with more steps in its path, each encoded.
pub(crate) fn below<'a>(base: &Url, steps: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(steps);
    }
    url
}
