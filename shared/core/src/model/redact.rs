//! What a message may show of text that a user typed, where a password may have been put by mistake.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What stands in for text that is not shown.
pub const HIDDEN: &str = "[hidden]";
/// No name or address is longer, and a key or a token may well be.
const LONGEST_SHOWN: usize = 256;

/// `scheme://user:password@`, where the password may hold anything; or `scheme://token@`.
static IN_URL: LazyLock<Regex> = LazyLock::new(|| regex(r"://(?:[^/\s:]*:.*|[^/\s]*)@"));
/// `user:password@host`. An image's `name:tag@sha256:` and a secret's `file:NAME@X` look the same.
static BEFORE_HOST: LazyLock<Regex> = LazyLock::new(|| regex(r"^([\w.-]*):[^\s/]+@([\w.-]+)"));
/// As in a query, a connection string, a shell's assignment or JSON.
static AFTER_KEY: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)((?:password|passwd|pwd|secret|token|(?:access|account|api)_?key|\bsig)(?:=|": ?"))[^\s&;]+"#)
});
/// The marks around credentials, wherever a name follows them; or a URL whose port is no number.
static NOT_PLAIN: LazyLock<Regex> = LazyLock::new(|| regex(r"[@?&;]\w|\w=\S|://[^/\s:\[]*:[0-9]*[^0-9/\s]"));
static QUOTED: LazyLock<Regex> = LazyLock::new(|| regex(r#""((?:[^"\\]|\\.)*)"|`([^`]*)`"#));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Whether the text plainly has credentials in it.
pub fn holds_password(text: &str) -> bool {
    if !text.contains(['@', '=']) {
        return false;
    }
    let is_login = |found: Captures| !["file", "secretsmanager", "arn"].contains(&&found[1]) && &found[2] != "sha256";
    IN_URL.is_match(text) || AFTER_KEY.is_match(text) || BEFORE_HOST.captures(text).is_some_and(is_login)
}

/// As [`holds_password`], for a place where nothing else has the form `A:B@`.
pub fn may_hold_password(text: &str) -> bool {
    holds_password(text) || text.split_once(':').is_some_and(|(_, rest)| rest.contains('@'))
}

/// Somebody else's sentence, without the credentials that can be recognised in it.
pub fn hide_passwords(text: &str) -> String {
    let text = IN_URL.replace_all(text, format!("://{HIDDEN}@"));
    AFTER_KEY.replace_all(&text, format!("${{1}}{HIDDEN}")).into_owned()
}

/// Whether a value is as names, numbers, paths and bare addresses are, and so is safe to show.
pub fn is_plain(value: &str) -> bool {
    // Our own examples have a word for the port.
    value.len() <= LONGEST_SHOWN
        && !NOT_PLAIN.is_match(&value.replace(":PORT", ""))
        && !IN_URL.is_match(value)
        && !AFTER_KEY.is_match(value)
}

/// A user's value for a message, or [`HIDDEN`] if it is not safe to show.
pub fn shown(value: &str) -> &str {
    if is_plain(value) { value } else { HIDDEN }
}

/// As [`shown`], in quotes.
pub fn quoted(value: &str) -> String {
    if is_plain(value) { format!("{value:?}") } else { HIDDEN.to_owned() }
}

/// Whether it is one bare name or path. This is the rule for a word of a command line, where a password needs no marks.
pub fn is_name(text: &str) -> bool {
    text.chars().all(is_in_names)
}

/// A word of a command line as far as it is a name, or an address's scheme.
pub fn name_at_start(text: &str) -> String {
    let name: String = text.chars().take_while(|&c| is_in_names(c)).take(LONGEST_SHOWN).collect();
    match &text[name.len()..] {
        "" => name,
        rest if rest.starts_with("://") => name + "://...",
        _ => name + "...",
    }
}

fn is_in_names(character: char) -> bool {
    character.is_alphanumeric() || "/._-+~".contains(character)
}

/// A parser's message, less every value that it quotes and that is not safe to show.
pub fn hide_quoted_values(message: &str) -> String {
    let keep_if_plain = |found: &Captures| {
        let value = found.get(1).or(found.get(2)).map_or("", |value| value.as_str());
        if is_plain(value) { found[0].to_owned() } else { HIDDEN.to_owned() }
    };
    // A password may have quotes of its own, so what can be recognised goes first.
    QUOTED.replace_all(&hide_passwords(message), keep_if_plain).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_names_that_look_like_them() {
        for text in [
            "redis://:hunter2@cache:6379",
            "amqp://me:hunter2/ @`\"x@broker",
            "env:redis://me:hunter2@cache",
            "me:hunter2@broker",
            "https://hunter2@api.test",
            "https://queue.test/jobs?sv=1&sig=hunter2",
            "host=db password=hunter2",
            "AccountName=a;AccountKey=hunter2",
        ] {
            assert!(holds_password(text), "{text}");
            assert_eq!(shown(text), HIDDEN);
            assert!(!hide_quoted_values(&format!("invalid type: string {text:?}")).contains("hunter2"), "{text}");
        }
        for text in ["worker:1.2@sha256:0a1b", "admin@cluster", "secretsmanager:me@prod", "team=video", "/run/a@b/c"] {
            assert!(!holds_password(text), "{text}");
        }
    }

    #[test]
    fn only_plain_values_are_quoted() {
        for plain in ["my jobs", "https://HOST:PORT", "redis://[::1]:6379/0", "arn:aws:sqs:eu-west-1:1:jobs", "-_./:@"]
        {
            assert_eq!(quoted(plain), format!("{plain:?}"));
        }
        for doubtful in ["redis://me:hunter2", "hunter2@broker", "pin=1234", &"k".repeat(300)] {
            assert_eq!(quoted(doubtful), HIDDEN);
        }
    }
}
