//! Keeps passwords that were given by mistake out of error messages.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use headcount_core::redact::name_at_start;

/// clap quotes whatever it refuses.
pub fn without_secrets(mut error: clap::Error) -> clap::Error {
    let quoted = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    if let Some(ContextValue::String(text)) = error.get(quoted)
        && name_at_start(text) != *text
    {
        let safe = ContextValue::String(name_at_start(text));
        error.insert(quoted, safe);
        // A tip may quote it again.
        error.remove(ContextKind::Suggested);
    }
    error
}
