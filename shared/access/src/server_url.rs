//! A server's URL as it is just now, taken apart into what may be shown and what may not.

use headcount_config::Endpoint;
use headcount_core::Failure;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::{ExposeSecret, Redactor, SecretString, Secrets};

#[derive(Debug, Clone)]
pub struct ServerUrl {
    /// With no login and no query, and so fit to be shown.
    pub url: Url,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    /// It may hold a token.
    pub query: Option<SecretString>,
}

impl ServerUrl {
    /// Reads the secret, if the endpoint is one. A URL that is written out was checked with its configuration.
    ///
    /// No call has been sent, so a failure is always a refusal. It never quotes the secret.
    pub async fn of(endpoint: &Endpoint, schemes: &[&str], secrets: &dyn Secrets) -> Result<Self, Failure> {
        let secret = match endpoint {
            Endpoint::Plain(address) => {
                return Ok(Self { url: address.url().clone(), username: None, password: None, query: None });
            }
            Endpoint::Secret(secret) => secret,
        };
        let text = secrets.reveal(secret).await.map_err(Failure::refused)?;
        let server = Self::parse(text.expose_secret()).filter(|server| schemes.contains(&server.url.scheme()));
        server.ok_or_else(|| {
            let beginnings = Vec::from_iter(schemes.iter().map(|scheme| format!("{scheme}://"))).join(" or ");
            Failure::refused(format!("the secret {endpoint} holds no URL that can be used here"))
                .with_fix(format!("begin it with {beginnings}, and percent-encode the marks in its password"))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut url = Url::parse(text.trim()).ok()?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let username = Some(decode(url.username())).filter(|name| !name.is_empty());
        let password = url.password().map(|password| decode(password).into());
        let query = url.query().filter(|query| !query.is_empty()).map(SecretString::from);
        url.set_password(None).ok()?;
        url.set_username("").ok()?;
        // A bare "/", "?" or "#" in a password would leave its first half in the place of the port.
        if url.as_str().contains(['@', '#']) {
            return None;
        }
        url.set_query(None);
        Some(Self { url, username, password, query })
    }

    /// Fills in the parts of the login that the URL lacks.
    pub fn or_login(self, username: Option<&str>, password: Option<SecretString>) -> Self {
        let username = self.username.or(username.map(str::to_owned));
        Self { username, password: self.password.or(password), ..self }
    }

    /// A name or an address, without brackets.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn options(&self) -> Vec<(String, String)> {
        let query = self.query.as_ref().map_or("", ExposeSecret::expose_secret);
        url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
    }

    /// Takes the password out of what a server says back.
    pub fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        self.password.iter().for_each(|password| redactor.add(password.expose_secret()));
        redactor
    }
}

impl PartialEq for ServerUrl {
    fn eq(&self, other: &Self) -> bool {
        let same = |one: &Option<SecretString>, other: &Option<SecretString>| {
            one.as_ref().map(ExposeSecret::expose_secret) == other.as_ref().map(ExposeSecret::expose_secret)
        };
        self.url == other.url
            && self.username == other.username
            && same(&self.password, &other.password)
            && same(&self.query, &other.query)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    // Only the web's schemes have their hosts parsed as addresses.
    match url.host_str().and_then(|host| Host::parse(host).ok()) {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}
