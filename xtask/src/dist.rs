//! What is shipped: a static file and a .deb for each architecture, and a wheel.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::cross::{self, Arch};
use crate::install;
use crate::python::Venv;
use crate::shell::{Run, command, fresh_folder, root, say, target};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// It is written to the checkout, where the wheel's build looks for licences.
const LICENCES: &str = "LICENSE-THIRD-PARTY";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/ptrace-live"),
    ("zsh", "zsh/vendor-completions/_ptrace-live"),
    ("fish", "fish/vendor_completions.d/ptrace-live.fish"),
];

#[derive(clap::Args)]
pub struct DistOptions {
    /// The architectures, besides this machine's [default: all]
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Arch>,
}

pub fn run(options: &DistOptions) -> Result<()> {
    let (dist, venv) = (target().join("dist"), Venv::open()?);
    fresh_folder(&dist)?;
    let licences = venv.tool("python").arg("xtask/python/licences.py").read()? + "\n";
    for folder in [&root(), &dist] {
        fs::write(folder.join(LICENCES), &licences)?;
    }
    let own = cross::build_static(Arch::HOST, true)?;
    let is_wanted = |it: &&Arch| options.arch.is_empty() || options.arch.contains(it);
    for &arch in Arch::value_variants().iter().filter(|it| is_wanted(it) || **it == Arch::HOST) {
        let file = dist.join(format!("ptrace-live-{VERSION}-{}-linux", arch.name()));
        fs::copy(cross::build_static(arch, true)?, &file)?;
        package(arch, &file, &own, &dist)?;
    }
    venv.tool("maturin")
        .args("build --locked --release --zig --compatibility manylinux2014 --out".split(' '))
        .arg(&dist)
        .env("CARGO_TARGET_DIR", target().join("cross"))
        .run()?;

    let old = install::system("bullseye", Arch::HOST, &["python3"])?;
    let mut pytest = venv.pytest(&own);
    pytest.env("PTRACE_LIVE_STATIC", &own).env("PTRACE_LIVE_DIST", &dist);
    pytest.env("PTRACE_LIVE_OLD_SYSTEM", old).arg("tests/shipped").privileged().run()?;
    say(format_args!("the files are in {}", dist.display()));
    Ok(())
}

/// Writes the .deb of `file`. The man pages and the completions come from `own`, which runs here.
fn package(arch: Arch, file: &Path, own: &Path, dist: &Path) -> Result<()> {
    let tree = target().join("deb");
    fresh_folder(&tree)?;
    let put = |name: &str, bytes: &[u8]| {
        let path = tree.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes))
    };
    command("install").arg("-D").args([file, &tree.join("usr/bin/ptrace-live")]).run()?;
    for (shell, place) in COMPLETIONS {
        let script = command(own).args(["completions", shell]).read()? + "\n";
        put(&format!("usr/share/{place}"), script.as_bytes())?;
    }
    let pages = tree.join("usr/share/man/man1");
    command(own).args(["man", "-o"]).arg(&pages).run()?;
    command("gzip").arg("-9nr").arg(pages).run()?;
    let texts = ["LICENSE-MIT", "LICENSE-APACHE", LICENCES].map(|it| fs::read(root().join(it)));
    let texts = texts.into_iter().collect::<Result<Vec<_>, _>>()?;
    put("usr/share/doc/ptrace-live/copyright", &texts.join(&b'\n'))?;
    let control = format!(
        "Package: ptrace-live\nVersion: {VERSION}\nArchitecture: {}\nSection: devel\n\
         Priority: optional\nMaintainer: The ptrace-live project\n\
         Description: live tracer for Linux whose samples are perf's own\n \
         It shows system calls, summaries and profiles, and reads and writes perf.data.\n",
        arch.in_debian()
    );
    put("DEBIAN/control", control.as_bytes())?;
    command("chmod").args(["-R", "u=rwX,go=rX"]).arg(&tree).run()?;
    command("dpkg-deb").args(["--root-owner-group", "--build"]).args([&tree, dist]).run()
}
