//! Keeps passwords that were given by mistake out of error messages.

use clap::error::{ContextKind, ContextValue, ErrorKind};

const MAX_SHOWN_CHARS: usize = 200;

/// The text as far as it is a plain name or path, or an address's scheme.
pub fn shown(text: &str) -> String {
    let is_plain = |c: &char| c.is_alphanumeric() || "/._-+~".contains(*c);
    let plain: String = text.chars().take_while(is_plain).take(MAX_SHOWN_CHARS).collect();
    match &text[plain.len()..] {
        "" => plain,
        rest if rest.starts_with("://") => plain + "://...",
        _ => plain + "...",
    }
}

/// Whether it has the form `USER:PASSWORD@`, or a connection string's `password=`.
pub fn has_login(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, rest)| rest.contains('@')) || text.to_lowercase().contains("password=")
}

/// clap quotes whatever it refuses.
pub fn without_secrets(mut error: clap::Error) -> clap::Error {
    let quoted = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    if let Some(ContextValue::String(text)) = error.get(quoted)
        && shown(text) != *text
    {
        let safe = ContextValue::String(shown(text));
        error.insert(quoted, safe);
        // A tip may quote it again.
        error.remove(ContextKind::Suggested);
    }
    error
}
