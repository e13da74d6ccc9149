//! Measures a file before it is parsed, as the parser can need a hundred times a file's size in memory.

use headcount_core::spec::Problem;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

pub const MAX_FILE_BYTES: usize = 16 << 20;
pub const MAX_VALUE_BYTES: usize = 1 << 20;
pub const MAX_LIST_ITEMS: usize = 20_000;
pub const MAX_NESTING: usize = 32;
pub const MAX_KEYS_PER_TABLE: usize = 400_000;
pub const MAX_TABLES: usize = 500_000;
pub const MAX_TOKENS: usize = 6_000_000;

const SPLIT: &str = "split the pools between several files";

/// Says which limit the text is past, if any.
pub(crate) fn check(text: &str) -> Result<(), Problem> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Problem::new(&[], format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20), SPLIT));
    }
    let mut tally = Tally::default();
    for token in Source::new(text).lex() {
        tally.count(token.kind());
        if let Some(problem) = tally.excess(token.span().len()) {
            let lines_before = text.bytes().take(token.span().start()).filter(|&byte| byte == b'\n').count();
            return Err(Problem { line: Some(lines_before + 1), ..problem });
        }
    }
    Ok(())
}

#[derive(Default)]
struct Tally {
    tokens: usize,
    /// At least as many as there are: any dot may make one.
    tables: usize,
    /// Since the last header, in inline tables too.
    keys: usize,
    /// For each bracket that is open, the commas directly inside it.
    commas: Vec<usize>,
    /// The line has had its `=`, so a square bracket opens a list and not a header.
    in_value: bool,
}

impl Tally {
    fn count(&mut self, token: TokenKind) {
        self.tokens += 1;
        match token {
            TokenKind::LeftSquareBracket if !self.in_value => {
                self.tables += 1;
                self.keys = 0;
                self.commas.push(0);
            }
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                self.tables += 1;
                self.commas.push(0);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                self.commas.pop();
            }
            TokenKind::Comma => {
                if let Some(commas) = self.commas.last_mut() {
                    *commas += 1;
                }
            }
            TokenKind::Equals => {
                self.keys += 1;
                self.in_value = true;
            }
            TokenKind::Dot => self.tables += 1,
            TokenKind::Newline if self.commas.is_empty() => self.in_value = false,
            _ => {}
        }
    }

    fn excess(&self, token_bytes: usize) -> Option<Problem> {
        let past = |problem: String, fix: &str| Some(Problem::new(&[], problem, fix));
        if token_bytes > MAX_VALUE_BYTES {
            past(format!("a value is longer than {} MiB", MAX_VALUE_BYTES >> 20), "shorten it, or close its quotes")
        } else if self.commas.len() > MAX_NESTING {
            past(format!("brackets are nested more than {MAX_NESTING} deep"), "close those that are open")
        } else if self.commas.last().is_some_and(|&commas| commas > MAX_LIST_ITEMS) {
            past(format!("a list has more than {MAX_LIST_ITEMS} items"), "shorten it")
        } else if self.keys > MAX_KEYS_PER_TABLE {
            past(format!("more than {MAX_KEYS_PER_TABLE} keys are under one header"), "give each pool its own")
        } else if self.tables > MAX_TABLES {
            past(format!("the file has more than {MAX_TABLES} tables and lists"), SPLIT)
        } else if self.tokens > MAX_TOKENS {
            past(format!("the file has more than {MAX_TOKENS} words, marks and spaces"), SPLIT)
        } else {
            None
        }
    }
}
