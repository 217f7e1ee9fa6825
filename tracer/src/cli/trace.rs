//! `ptrace-live trace`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct TraceArgs {}

pub fn run(_: TraceArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
