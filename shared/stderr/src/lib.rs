//! Standard error for a program whose work must go on when nobody reads its log.
//!
//! After [`detach`], a thread does the writing, and lines that it cannot keep up with are dropped. This is not
//! `tracing-appender`, which at exit reports a stuck stream by printing, and so gets stuck itself.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// More than one tick of thousands of pools logs.
const MOST_BYTES: usize = 4 << 20;
const FLUSH_TIME: Duration = Duration::from_secs(1);

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { detached: false, lines: Vec::new(), bytes: 0, dropped: 0 });
static CHANGED: Condvar = Condvar::new();

struct Backlog {
    detached: bool,
    lines: Vec<Vec<u8>>,
    /// Not yet written, counting the lines that the thread has taken.
    bytes: usize,
    dropped: u64,
}

fn backlog() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Each write should be a whole line, as it is kept or dropped whole.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = backlog();
        if !backlog.detached {
            drop(backlog);
            return io::stderr().write(line);
        }
        if backlog.bytes + line.len() > MOST_BYTES {
            backlog.dropped += 1;
        } else {
            backlog.bytes += line.len();
            backlog.lines.push(line.to_vec());
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on [`Stderr`] never waits. Call it once, and [`flush`] before the program ends.
///
/// Once standard error takes lines again, `on_loss` is told how many were dropped, and may log that.
pub fn detach(on_loss: fn(u64)) -> io::Result<()> {
    std::thread::Builder::new().name("stderr".to_owned()).spawn(move || {
        loop {
            let dropped = write_backlog();
            if dropped > 0 {
                on_loss(dropped);
            }
        }
    })?;
    backlog().detached = true;
    Ok(())
}

/// Waits for lines and writes them. Returns how many others were dropped meanwhile.
fn write_backlog() -> u64 {
    let woken = CHANGED.wait_while(backlog(), |backlog| backlog.lines.is_empty());
    let lines = std::mem::take(&mut woken.unwrap_or_else(PoisonError::into_inner).lines);
    for line in lines {
        // One by one, so that what a child process writes to the same stream falls between lines.
        let _ = io::stderr().write_all(&line);
        backlog().bytes -= line.len();
    }
    CHANGED.notify_all();
    std::mem::take(&mut backlog().dropped)
}

/// Waits a moment for all to be written, and returns whether it was.
pub fn flush() -> bool {
    let woken = CHANGED.wait_timeout_while(backlog(), FLUSH_TIME, |backlog| backlog.bytes > 0);
    woken.is_ok_and(|(backlog, _)| backlog.bytes == 0)
}
