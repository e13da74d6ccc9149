//! Prints the demo: chapters, and a row for each decision that says something new.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use headcount_tests::lambda::text_of;
use regex::Regex;
use serde_json::Value;

const WIDTH: usize = 110;
/// Where a row's reason begins.
const MARGIN: usize = 36;
const BOLD: &str = "1";
const DIM: &str = "2";
const GREEN: &str = "32";

pub struct Screen {
    coloured: bool,
    began: Instant,
    moved: Duration,
    last_counts: String,
    last_reason: String,
    instance_id: Regex,
}

impl Screen {
    pub fn new() -> Self {
        Self {
            coloured: std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
            began: Instant::now(),
            moved: Duration::ZERO,
            last_counts: String::new(),
            last_reason: String::new(),
            instance_id: Regex::new(r"\b(i-[0-9a-f]{4})[0-9a-f]+").expect("a valid pattern"),
        }
    }

    pub fn move_clock(&mut self, by: Duration) {
        self.moved += by;
    }

    pub fn chapter(&self, text: &str) {
        println!("\n{}", self.paint(BOLD, text));
    }

    pub fn note(&self, text: &str) {
        wrap(text, WIDTH - 2).iter().for_each(|line| println!("  {line}"));
    }

    pub fn header(&self) {
        println!("\n{}", self.paint(DIM, "  clock  waiting  running  workers  what the scaler did, and why"));
    }

    pub fn decision(&mut self, line: &Value) {
        let [waiting, running, action, reason] =
            ["waiting", "running", "action", "reason"].map(|key| text_of(&line[key]));
        let Some(workers) = line["workers"].as_u64() else { return self.note(&text_of(&line["message"])) };
        let counts = format!("{waiting:>7}  {running:>7}  {:<7}", "■".repeat(workers as usize));
        // A countdown is no news, so clauses are compared without their numbers.
        let gist = |clause: &str| clause.replace(char::is_numeric, "");
        let is_new = |clause: &&str| self.last_reason.split("; ").all(|said| gist(said) != gist(clause));
        let news: Vec<&str> = reason.split("; ").filter(is_new).collect();
        let has_moved = std::mem::replace(&mut self.last_counts, counts.clone()) != counts;
        let why = if line["waiting"] == 0 { news.join("; ") } else { reason.clone() };
        self.last_reason = reason;
        if !has_moved && why.is_empty() && action == "no change" {
            return;
        }
        let seconds = (self.began.elapsed() + self.moved).as_secs();
        let mut start = format!("  {:02}:{:02}  {counts}", seconds / 60, seconds % 60);
        for (style, text) in [(GREEN, action), (DIM, why)].iter().filter(|(_, text)| text != "no change") {
            for part in wrap(&self.instance_id.replace_all(text, "$1"), WIDTH - MARGIN) {
                println!("{:<MARGIN$}{}", std::mem::take(&mut start), self.paint(style, &part));
            }
        }
        if !start.is_empty() {
            println!("{}", start.trim_end());
        }
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.coloured { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
