//! Keeps a password that was typed in the wrong place out of messages, logs and the state.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use toml::{Table, Value};
use toml_parser::Source;
use toml_parser::lexer::Token;

/// What stands in for text that is not shown.
pub const HIDDEN: &str = "[hidden]";
/// No name or address is longer, and a key or a token may well be.
const LONGEST_SHOWN: usize = 256;
const LONGEST_PROBLEM: usize = 2000;
/// Settings whose words after the first are a program's own arguments.
const COMMANDS: [&str; 4] = ["command", "get", "set", "release"];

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

/// Somebody else's sentence, without the credentials that can be recognised in it.
pub fn hide_passwords(text: &str) -> String {
    let text = IN_URL.replace_all(text, format!("://{HIDDEN}@"));
    AFTER_KEY.replace_all(&text, format!("${{1}}{HIDDEN}")).into_owned()
}

/// Whether a value is as names, numbers, paths and bare addresses are, and so is safe to show.
pub(super) fn is_plain(value: &str) -> bool {
    // Our own examples have a word for the port.
    value.len() <= LONGEST_SHOWN && !NOT_PLAIN.is_match(&value.replace(":PORT", ""))
}

/// A user's value for a message: in quotes if it is safe to show, and otherwise hidden.
pub fn quoted(value: &str) -> String {
    if is_plain(value) { format!("{value:?}") } else { HIDDEN.to_owned() }
}

/// A problem with a configuration, less every value that it quotes and that is not known to be safe.
pub(super) fn hide_values(problem: &str) -> String {
    let keep_if_plain = |found: &Captures| {
        let value = found.get(1).or(found.get(2)).map_or("", |value| value.as_str());
        if is_plain(value) { found[0].to_owned() } else { HIDDEN.to_owned() }
    };
    // A password may have quotes of its own, so what can be recognised goes first.
    let problem = hide_passwords(problem);
    QUOTED.replace_all(&problem, keep_if_plain).chars().take(LONGEST_PROBLEM).collect()
}

/// Whether [`misplaced`] could find anything in this TOML, which spares most files a second parse.
pub(super) fn may_be_in(toml: &str) -> bool {
    let is_suspect = |token: Token| toml[token.span().start()..token.span().end()].contains(['@', '=', '\\']);
    Source::new(toml).lex().filter(|token| token.kind().encoding().is_some()).any(is_suspect)
}

/// The problem with the first setting that holds a password. Names are shown and stored, so none may.
pub(super) fn misplaced(file: &Table) -> Option<String> {
    let mut path = in_table(file, 0)?;
    path.reverse();
    Some(format!(
        "{}: it holds a password or a token, which would be shown and stored; remove that, and give it as a secret, \
         as in password = \"env:NAME\"",
        path.join(".")
    ))
}

/// The keys that lead to a password, innermost first.
fn in_table(table: &Table, depth: usize) -> Option<Vec<&str>> {
    // Above this are the sections and the names in them, such as a pool called "env".
    let has_settings = depth >= 2;
    table.iter().find_map(|(key, value)| {
        if holds_password(key) {
            return Some(vec![HIDDEN]);
        }
        let mut path = match (key.as_str(), value) {
            // These are only handed on or compared, and never shown.
            ("env" | "regexp" | "tag", _) if has_settings => None,
            (key, Value::Array(words)) if COMMANDS.contains(&key) => in_value(words.first()?, depth),
            _ => in_value(value, depth),
        }?;
        path.push(key);
        Some(path)
    })
}

fn in_value(value: &Value, depth: usize) -> Option<Vec<&str>> {
    match value {
        Value::String(text) => holds_password(text).then(Vec::new),
        Value::Array(items) => items.iter().find_map(|item| in_value(item, depth)),
        Value::Table(table) => in_table(table, depth + 1),
        _ => None,
    }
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
            assert!(!hide_values(&format!("name ({text:?}) is wrong")).contains("hunter2"), "{text}");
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
