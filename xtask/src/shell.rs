//! Running commands, and the folders that they work in.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn say(message: impl Display) {
    eprintln!("xtask: {message}");
}

/// The checkout.
pub fn root() -> PathBuf {
    // `cargo run` sets this anew, so it is right even after the checkout has moved.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).parent().expect("xtask is inside the checkout").to_owned()
}

pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Holds downloads and tools for every checkout.
pub fn cache() -> Result<PathBuf> {
    let caches = match env::var_os("XDG_CACHE_HOME") {
        Some(folder) => folder.into(),
        None => env::home_dir().context("HOME is not set")?.join(".cache"),
    };
    let cache = caches.join("ptrace-live-xtask");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

/// Makes `folder` anew, empty.
pub fn fresh_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Keeps other runs of xtask away from `what` until the file is dropped.
pub fn lock(what: &str) -> Result<File> {
    let file = File::create(cache()?.join(format!("{what}.lock")))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        say(format_args!("waiting for another xtask to finish with the {what}"));
    }
    file.lock()?;
    Ok(file)
}

/// A command that runs in the checkout, with no input.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).stdin(Stdio::null());
    // What `cargo run` set for xtask would make build scripts that watch it run again.
    for (name, _) in env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

/// `cargo` with arguments that are separated by spaces.
pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command("cargo");
    cargo.args(arguments.split(' '));
    cargo
}

/// Builds ptrace-live and gives the path of the binary, unless `PTRACE_LIVE` names one.
pub fn build_tracer(release: bool) -> Result<PathBuf> {
    if let Some(binary) = env::var_os("PTRACE_LIVE") {
        return Ok(std::path::absolute(binary)?);
    }
    // Naming the module gives the dependencies its features, so that the wheel reuses the library.
    cargo("build --locked --bins --package ptrace-live --package ptrace-live-py")
        .args(release.then_some("--release"))
        .run()?;
    Ok(profile_folder(release).join("ptrace-live"))
}

pub fn profile_folder(release: bool) -> PathBuf {
    target().join(if release { "release" } else { "debug" })
}

pub trait Run {
    /// Runs the command, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, but gives what it printed.
    fn read(&mut self) -> Result<String>;
    /// The same command, behind `sudo` unless we are root.
    fn privileged(&mut self) -> Command;
    /// The command as arguments for `env`: its variables, its program and its own arguments.
    fn words(&self) -> Vec<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run `{}`", shown(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", shown(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot run `{}`", shown(self)))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed: {}", shown(self), errors.trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn privileged(&mut self) -> Command {
        let is_root = fs::metadata("/proc/self").is_ok_and(|us| us.uid() == 0);
        let mut privileged = command(if is_root { "env" } else { "sudo" });
        if !is_root {
            privileged.args(["--preserve-env", "env"]).arg(format!("PATH={}", path()));
        }
        privileged.args(self.words());
        privileged
    }

    fn words(&self) -> Vec<String> {
        let variables = self
            .get_envs()
            .filter_map(|(name, value)| Some(format!("{}={}", name.display(), value?.display())));
        variables.chain(program_and_arguments(self)).collect()
    }
}

pub fn path() -> String {
    env::var("PATH").unwrap_or_default()
}

fn program_and_arguments(command: &Command) -> impl Iterator<Item = String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.display().to_string())
}

fn shown(command: &Command) -> String {
    program_and_arguments(command).collect::<Vec<_>>().join(" ")
}
