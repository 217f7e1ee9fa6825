//! `ptrace-live list`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct ListArgs {}

pub fn run(_: ListArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
