//! Refuses a password that was typed into a setting. Names are shown and stored, so none may hold one.

use headcount_core::redact::holds_password;
use headcount_core::spec::{Problem, Step};
use toml::{Table, Value};
use toml_parser::Source;
use toml_parser::lexer::Token;

use crate::wording;

/// Settings whose words after the first are a program's own arguments.
const COMMANDS: [&str; 4] = ["command", "get", "set", "release"];
/// Settings that are only handed on or compared, and never shown.
const NEVER_SHOWN: [&str; 3] = ["env", "regexp", "tag"];

pub(crate) fn check_text(text: &str) -> Result<(), Problem> {
    let is_suspect = |token: Token| text[token.span().start()..token.span().end()].contains(['@', '=', '\\']);
    let mut words = Source::new(text).lex().filter(|token| token.kind().encoding().is_some());
    // This spares most files a second parse.
    if words.any(is_suspect) { check(&wording::read_text(text)?) } else { Ok(()) }
}

/// Fails on the first setting that holds a password.
pub(crate) fn check(file: &Table) -> Result<(), Problem> {
    check_table(file, 0)
}

fn check_table(table: &Table, depth: usize) -> Result<(), Problem> {
    // Above this are the sections and the names in them, such as a pool called "env".
    let has_settings = depth >= 2;
    for (key, value) in table {
        let checked = match value {
            _ if holds_password(key) => Err(misplaced()),
            // It has its own check, which lets PostgreSQL's user through.
            _ if depth == 0 && key == "state" => Ok(()),
            _ if has_settings && NEVER_SHOWN.contains(&key.as_str()) => Ok(()),
            Value::Array(words) if COMMANDS.contains(&key.as_str()) => {
                words.first().map_or(Ok(()), |program| check_value(program, depth))
            }
            _ => check_value(value, depth),
        };
        checked.map_err(|problem| problem.within(Step::key(key)))?;
    }
    Ok(())
}

fn check_value(value: &Value, depth: usize) -> Result<(), Problem> {
    match value {
        Value::String(text) if holds_password(text) => Err(misplaced()),
        Value::Array(items) => items.iter().try_for_each(|item| check_value(item, depth)),
        Value::Table(table) => check_table(table, depth + 1),
        _ => Ok(()),
    }
}

fn misplaced() -> Problem {
    Problem::new(
        &[],
        "it holds a password or a token, which would be shown and stored",
        "remove that, and give it as a secret, as in password = \"env:NAME\"",
    )
}
