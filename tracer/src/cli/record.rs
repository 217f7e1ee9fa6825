//! `ptrace-live record`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct RecordArgs {}

pub fn run(_: RecordArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
