//! Quotes what a server says, without the secrets that went to it.

use std::error::Error;

use headcount_core::Failure;
use serde::de::DeserializeOwned;

const QUOTED_CHARS: usize = 300;
/// Secrets are looked for far beyond what is quoted, so that none is cut in two and half shown.
const SEARCHED_BYTES: usize = 1 << 20;

/// The innermost cause, which says most and names no URL.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| short(&error.to_string()), root_cause)
}

/// Another's words as one short line.
pub fn short(text: &str) -> String {
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(QUOTED_CHARS).collect()
}

/// The secrets that went into a call, which its other end could say back.
#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        self.0.extend(secret.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned));
    }

    /// Another's words as one short line, without the secrets.
    pub fn quote(&self, text: &str) -> String {
        let text = text.trim();
        let start = &text[..text.floor_char_boundary(SEARCHED_BYTES)];
        short(&self.0.iter().fold(start.to_owned(), |text, secret| text.replace(secret, "[secret]")))
    }

    /// Reads JSON. The parser's own message is kept only where it quotes no value.
    pub fn parse<T: DeserializeOwned>(&self, source: &str, json: &[u8]) -> Result<T, Failure> {
        serde_json::from_slice(json).map_err(|error| {
            let why = match error.to_string() {
                why if why.starts_with("missing field") || why.starts_with("unknown field") => self.quote(&why),
                _ if error.is_data() => format!("a wrong value at line {} column {}", error.line(), error.column()),
                _ => "it is not JSON".to_owned(),
            };
            Failure::uncertain(format!("{source} gave an answer that makes no sense: {why}"))
        })
    }
}
