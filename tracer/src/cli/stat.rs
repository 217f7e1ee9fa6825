//! `ptrace-live stat`.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct StatArgs {}

pub fn run(_: StatArgs) -> Result<u8> {
    bail!("this command is not built yet")
}
