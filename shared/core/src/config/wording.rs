//! Puts the parser's errors in a user's words. The line itself is never quoted, as it could hold a password.

/// The parser's and serde's phrases, and ours.
const PHRASES: [(&str, &str); 13] = [
    ("expected u32", "expected a whole number, 0 or more, without quotes"),
    ("expected u64", "expected a whole number, 0 or more, without quotes"),
    ("expected f64", "expected a number such as 0.17, without quotes"),
    ("expected a boolean", "expected true or false, without quotes"),
    ("expected a string", "expected text in quotes"),
    ("expected socket address", "expected an address such as \"127.0.0.1:9464\""),
    ("invalid socket address syntax", "it is no IP address and port; write it as in \"127.0.0.1:9464\""),
    ("unknown variant", "unknown value"),
    ("string values must be quoted, expected literal string", "text needs quotes, as in \"10s\""),
    ("key with no value, expected `=`", "it is not TOML; write each setting as key = value, and remove anything else"),
    ("unexpected key or value, expected newline, `#`", "something follows the value; write numbers as in 2000 or 0.17"),
    ("carriage return must be followed by newline, expected newline", "lines end in CR alone; save it with LF or CRLF"),
    ("duplicate key", "this setting or table is given twice; remove one"),
];
const SHAPES: [(&str, &str); 3] = [
    ("expected a sequence", "it must be a list; put it in [ ]"),
    ("expected a map", "it must be a table; write it as in { kind = \"...\", ... }"),
    ("expected struct", "it must be a table; write it as in { key = value }"),
];
const ALIKE: f64 = 0.85;

/// As [`describe`], with the line, and any character there that only looks like one of TOML's.
pub(super) fn describe_in(text: &str, error: toml::de::Error) -> String {
    let Some((before, after)) = error.span().and_then(|span| text.split_at_checked(span.start)) else {
        return describe(error);
    };
    let line = before.matches('\n').count() + 1;
    let pasted = after.lines().next().and_then(|rest| rest.split('#').next()?.chars().find_map(lookalike));
    let also = pasted.map_or(String::new(), |what| format!("; the line has {what}, so type it again"));
    format!("line {line}: {}{also}", describe(error))
}

/// The setting and its problem.
pub(super) fn describe(mut error: toml::de::Error) -> String {
    error.set_input(None);
    let text = error.to_string();
    let (mut path, mut message) = (Vec::new(), Vec::new());
    for line in text.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix("in `").and_then(|rest| rest.strip_suffix('`')) {
            Some(keys) => path.insert(0, keys),
            None => message.push(line),
        }
    }
    let message = plain(&message.join("; "));
    if path.is_empty() { message } else { format!("{}: {message}", path.join(".")) }
}

fn plain(message: &str) -> String {
    // Text in a table's place may be a URL with a password in it, so it is left out.
    if let Some((_, ours)) = SHAPES.iter().find(|(theirs, _)| message.contains(theirs)) {
        return (*ours).to_owned();
    }
    let message = suggestion(message).unwrap_or_else(|| message.to_owned());
    PHRASES.iter().fold(message, |message, (theirs, ours)| message.replace(theirs, ours))
}

/// For "unknown field `a`, expected one of `b`, `c`", where one of those is nearly what was written.
fn suggestion(message: &str) -> Option<String> {
    let (unknown, expected) = message.split_once(", expected ").filter(|_| message.starts_with("unknown "))?;
    let written = unknown.split('`').nth(1)?.to_lowercase();
    let known = expected.split('`').skip(1).step_by(2).map(|known| (strsim::jaro_winkler(&written, known), known));
    let (_, nearest) = known.filter(|(likeness, _)| *likeness >= ALIKE).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("{unknown}; did you mean `{nearest}`?"))
}

/// What word processors and web pages put in place of ASCII.
fn lookalike(character: char) -> Option<&'static str> {
    match character {
        '“' | '”' | '„' | '‘' | '’' => Some("curly quotes"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => Some("an invisible character"),
        '\u{ff01}'..='\u{ff5e}' => Some("full-width letters"),
        _ if character.is_whitespace() && !character.is_ascii() => Some("a no-break or other special space"),
        _ => None,
    }
}
