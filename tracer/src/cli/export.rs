//! `ptrace-live export`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct ExportArgs {}

pub fn run(_: ExportArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
