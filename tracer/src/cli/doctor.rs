//! `ptrace-live doctor`.

use anyhow::{Result, bail};

pub fn run() -> Result<u8> {
    bail!("this command is not built yet")
}
