//! A process's memory, as Linux reports it.

use anyhow::{Context, Result};

/// One field of the process's status, such as `VmHWM`, its peak. `getrusage` would include its parent's peak.
pub fn megabytes(process: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.with_context(|| format!("the kernel gives no {field}"))?;
    Ok(value.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}
