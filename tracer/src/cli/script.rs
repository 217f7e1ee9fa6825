//! `ptrace-live script`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct ScriptArgs {}

pub fn run(_: ScriptArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
