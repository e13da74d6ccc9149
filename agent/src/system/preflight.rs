//! Whether COMMAND can be started. That is asked at every event and before every job, so a good answer is cached.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Program;

/// A change of the program's own file is seen at once. A change of its interpreter is seen within this time.
const CACHE_TTL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Preflight {
    passed: Option<Passed>,
    refused: Option<Refused>,
}

struct Passed {
    file: FileVersion,
    at: Instant,
}

/// The system would not run the program, for a cause that only trying shows. That stands until the file changes.
struct Refused {
    file: Option<FileVersion>,
    why: String,
}

#[derive(PartialEq)]
struct FileVersion {
    path: PathBuf,
    inode: u64,
    changed_s: i64,
    changed_ns: i64,
}

impl FileVersion {
    fn of(path: PathBuf) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self { path, inode: file.ino(), changed_s: file.ctime(), changed_ns: file.ctime_nsec() })
    }

    fn is_current(&self) -> bool {
        Self::of(self.path.clone()).as_ref() == Some(self)
    }
}

impl Preflight {
    pub fn problem(&mut self, program: &Program) -> Option<String> {
        if self.passed.as_ref().is_some_and(|passed| passed.at.elapsed() < CACHE_TTL && passed.file.is_current()) {
            return None;
        }
        self.recheck(program)
    }

    /// As [`Self::problem`], without the cache.
    pub fn recheck(&mut self, program: &Program) -> Option<String> {
        let file = program.path().and_then(FileVersion::of);
        let refused = self.refused.as_ref().filter(|refused| refused.file == file);
        let problem = program.problem().or_else(|| Some(refused?.why.clone()));
        self.passed = file.filter(|_| problem.is_none()).map(|file| Passed { file, at: Instant::now() });
        problem
    }

    pub fn note_refusal(&mut self, program: &Program, why: String) {
        self.passed = None;
        self.refused = Some(Refused { file: program.path().and_then(FileVersion::of), why });
    }
}
