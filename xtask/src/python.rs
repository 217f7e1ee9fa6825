//! The virtual environment that holds the test tools and our `perf` module.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::install;
use crate::shell::{Run, command, fresh_folder, lock, path, root, say, target};

const REQUIREMENTS: &str = "tests/requirements.txt";

pub struct Venv {
    pub folder: PathBuf,
    /// Whether xtask may install into it.
    ours: bool,
}

impl Venv {
    /// target/venv, brought up to date; or the one that `PTRACE_LIVE_VENV` names, as it is.
    pub fn open() -> Result<Self> {
        if let Some(folder) = env::var_os("PTRACE_LIVE_VENV") {
            return Ok(Self { folder: std::path::absolute(folder)?, ours: false });
        }
        let venv = Self { folder: target().join("venv"), ours: true };
        let _lock = lock("virtual environment")?;
        // A virtual environment does not survive a move, so its place is part of the stamp.
        let requirements = fs::read_to_string(root().join(REQUIREMENTS))?;
        let wanted = format!("{}\n{requirements}", venv.folder.display());
        let stamp = venv.folder.join("installed.txt");
        if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
            say(format_args!("installing {REQUIREMENTS} in {}", venv.folder.display()));
            if command("python3").args(["-c", "import ensurepip"]).read().is_err() {
                install::packages(&["python3-venv"])?;
            }
            fresh_folder(&venv.folder)?;
            command("python3").args(["-m", "venv"]).arg(&venv.folder).run()?;
            venv.tool("pip").args(["install", "--quiet", "--requirement", REQUIREMENTS]).run()?;
            fs::write(stamp, wanted)?;
        }
        Ok(venv)
    }

    /// Builds the wheel and installs it, so that tests see what a user would get.
    pub fn install_module(&self, release: bool) -> Result<()> {
        if !self.ours {
            return Ok(());
        }
        let wheels = target().join("test-wheels");
        fresh_folder(&wheels)?;
        self.tool("maturin")
            .args([
                "build",
                "--locked",
                if release { "--release" } else { "--profile=dev" },
                "--out",
            ])
            .arg(&wheels)
            .run()?;
        self.tool("pip")
            .args(["install", "--quiet", "--force-reinstall", "--no-deps"])
            .args(fs::read_dir(wheels)?.flatten().map(|wheel| wheel.path()))
            .run()
    }

    pub fn tool(&self, name: &str) -> Command {
        let bin = self.folder.join("bin");
        let mut tool = command(bin.join(name));
        tool.env("PATH", format!("{}:{}", bin.display(), path())).env("VIRTUAL_ENV", &self.folder);
        tool
    }

    /// One of the programs in xtask/python, which share the helpers of the tests.
    pub fn program(&self, name: &str, binary: &Path) -> Command {
        let mut python = self.tool("python");
        python.arg(format!("xtask/python/{name}.py"));
        python.env("PYTHONPATH", root().join("tests")).env("PTRACE_LIVE", binary);
        python
    }

    /// For a guest that cannot run this Python: its own takes pytest from here.
    pub fn foreign_pytest(&self) -> Result<Command> {
        let packages = "import sysconfig; print(sysconfig.get_path('purelib'))";
        let mut pytest = command("python3");
        pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]);
        pytest.env("PYTHONPATH", self.tool("python").args(["-c", packages]).read()?);
        pytest.env("PTRACE_LIVE_FOREIGN", "1");
        Ok(pytest)
    }

    pub fn pytest(&self, binary: &Path) -> Command {
        let mut pytest = self.tool("python");
        pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]).env("PTRACE_LIVE", binary);
        pytest
    }
}
