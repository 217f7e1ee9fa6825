//! `ptrace-live filter`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct FilterArgs {}

pub fn run(_: FilterArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
