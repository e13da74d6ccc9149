//! A command line, and whether it can be run.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use which::which_in;

/// As much of a file as Linux reads to find its `#!` line.
const HEAD_BYTES: u64 = 256;

/// A command line that is run as it is, through no shell.
#[derive(Debug, Clone)]
pub struct Program {
    name: OsString,
    arguments: Vec<OsString>,
}

impl Program {
    /// `None` unless the first word names a program.
    pub fn find(words: &[OsString]) -> Option<Self> {
        let (name, arguments) = words.split_first()?;
        locate(name)?;
        Some(Self { name: name.clone(), arguments: arguments.to_vec() })
    }

    pub fn shell(script: &str) -> Self {
        Self { name: "/bin/sh".into(), arguments: vec!["-c".into(), script.into()] }
    }

    /// Why it cannot be started now, with the fix, as far as can be seen without trying.
    pub fn problem(&self) -> Option<String> {
        let problem = match locate(&self.name) {
            Some(path) => script_problem(&path)?,
            None => "is gone, or may no longer be run; put it back".to_owned(),
        };
        Some(format!("COMMAND {self} {problem}"))
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        locate(&self.name)
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &OsString> {
        std::iter::once(&self.name).chain(&self.arguments)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.name);
        command.args(&self.arguments);
        command
    }
}

/// Leaves out the arguments, which may hold secrets.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.display().fmt(f)
    }
}

fn locate(name: &OsStr) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    which_in(name, Some(folders), ".").ok()
}

/// A file that cannot be read, or is not text, is left to the system to judge.
fn script_problem(path: &Path) -> Option<String> {
    let mut head = Vec::new();
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let first_line = str::from_utf8(head.split(|&byte| byte == b'\n').next()?).ok()?;
    let Some(shebang) = first_line.strip_prefix("#!") else {
        let is_text = !head.contains(&0);
        return is_text.then(|| "has no #! line; begin it with one, such as #!/bin/sh".to_owned());
    };
    let missing = missing_interpreter(shebang)?;
    let fix = if missing.ends_with('\r') { "give the file Unix line endings" } else { "install it, or mend the line" };
    Some(format!("has a #! line that names {missing:?}, which is no program; {fix}"))
}

fn missing_interpreter(shebang: &str) -> Option<&str> {
    let mut words = shebang.split([' ', '\t']).filter(|word| !word.is_empty());
    let interpreter = words.next().unwrap_or_default();
    // The kernel does not search PATH.
    if which_in(interpreter, Some("."), ".").is_err() {
        return Some(interpreter);
    }
    // env itself would start, and its failure would pass for the job's.
    let program = words.next().filter(|_| interpreter.ends_with("/env"))?;
    let is_option = program.starts_with('-') || program.contains('=');
    (!is_option && locate(program.as_ref()).is_none()).then_some(program)
}
