//! Packages from Debian and from conda-forge.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use crate::cross::Arch;
use crate::shell::{Run, cache, command, fresh_folder, lock, say};

/// Installs those of `packages` that are missing.
pub fn packages(packages: &[&str]) -> Result<()> {
    let _lock = lock("packages")?;
    let installed = command("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read();
    let Ok(installed) = installed else {
        say(format_args!("not Debian, so install the like of these: {}", packages.join(" ")));
        return Ok(());
    };
    let is_missing =
        |package: &&str| !installed.lines().any(|line| line == format!("installed {package}"));
    let missing: Vec<&str> = packages.iter().copied().filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    say(format_args!("installing with apt-get: {}", missing.join(" ")));
    refresh_lists();
    command("apt-get")
        .args(["install", "--yes", "--quiet=2", "--no-install-recommends"])
        .args(&missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .privileged()
        .run()
}

/// The kernel package that `metapackage` now stands for.
pub fn resolve(metapackage: &str) -> Result<String> {
    image_behind(command("apt-cache"), metapackage)
}

fn image_behind(mut apt_cache: Command, metapackage: &str) -> Result<String> {
    let listing = apt_cache.args(["depends", metapackage]).read()?;
    let mut needs = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let image = needs.find(|need| need.starts_with("linux-image-"));
    image.map(str::to_owned).with_context(|| format!("apt knows no {metapackage}"))
}

/// The folder `name` of the cache. The first time, `unpack` fills it from the tree of files in
/// the package that `choose` names, which is downloaded and not installed.
pub fn unpacked(
    name: &str,
    choose: impl FnOnce() -> Result<String>,
    unpack: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    cached(name, |work, kept| {
        let package = choose()?;
        command("apt-get").args(["download", &package]).current_dir(work).read()?;
        let tree = work.join("tree");
        extract(work, &tree)?;
        unpack(&tree, kept)
    })
}

/// apt for another of Debian's suites. The system's own sources and lists stay as they are.
pub struct Suite<'a> {
    work: &'a Path,
    arch: Arch,
}

impl<'a> Suite<'a> {
    fn open(name: &str, arch: Arch, work: &'a Path) -> Result<Self> {
        let mirrors = command("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian"])
            .arg("Codename: bookworm")
            .read()?;
        let mirror = mirrors.lines().next().context("apt has no source of Debian 12")?;
        fs::write(work.join("sources.list"), format!("deb {mirror} {name} main\n"))?;
        fs::create_dir_all(work.join("lists/partial"))?;
        let suite = Self { work, arch };
        suite.apt("apt-get").arg("update").read()?;
        Ok(suite)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = command(program);
        let places = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", "lists"),
        ];
        for (option, place) in places {
            apt.arg(format!("--option=Dir::{option}={}", self.work.join(place).display()));
        }
        for option in ["Architecture", "Architectures"] {
            apt.arg(format!("--option=APT::{option}={}", self.arch.in_debian()));
        }
        apt.arg("--option=Dir::State::status=/dev/null").current_dir(self.work);
        apt
    }

    /// Like [`resolve`], in this suite.
    pub fn resolve(&self, metapackage: &str) -> Result<String> {
        image_behind(self.apt("apt-cache"), metapackage)
    }

    /// Packages, and all that they depend on.
    fn with_needs(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut apt = self.apt("apt-get");
        apt.args(["install", "--simulate", "--no-install-recommends"]).args(packages);
        let steps = apt.read()?;
        let names = steps.lines().filter_map(|step| step.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }

    /// Packages, and the libraries that they need.
    pub fn with_libraries(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut all = self.with_needs(packages)?;
        all.retain(|name| packages.contains(&name.as_str()) || name.contains("lib"));
        Ok(all)
    }
}

/// A root with these packages of a suite, unpacked and with /usr merged.
pub fn system(suite: &str, arch: Arch, packages: &[&str]) -> Result<PathBuf> {
    const MERGE: &str = r#"for name in bin sbin lib lib64; do
        mkdir -p "$0/$name" "$0/usr/$name" && cp -al "$0/$name/." "$0/usr/$name" && ln -s usr/$name
    done && mv "$0/usr" . && ln -s gcc usr/bin/cc"#;
    unpacked_from(
        (suite, arch),
        &format!("{suite}-{}", arch.in_debian()),
        |suite| suite.with_needs(packages),
        |tree, folder| command("sh").args(["-ec", MERGE]).arg(tree).current_dir(folder).run(),
    )
}

/// Like [`unpacked`], with packages of another suite.
pub fn unpacked_from(
    (suite, arch): (&str, Arch),
    name: &str,
    choose: impl FnOnce(&Suite<'_>) -> Result<Vec<String>>,
    unpack: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    cached(name, |work, kept| {
        let suite = Suite::open(suite, arch, work)?;
        suite.apt("apt-get").arg("download").args(choose(&suite)?).read()?;
        let tree = work.join("tree");
        extract(work, &tree)?;
        unpack(&tree, kept)
    })
}

/// The folder `name` of the cache, with the files of some packages of Debian 12's backports. Only
/// the libraries that they need are installed.
pub fn backported(name: &str, wanted: &[&str]) -> Result<PathBuf> {
    let folder = cached(name, |work, kept| {
        let mut apt = Suite::open("bookworm-backports", Arch::HOST, work)?.apt("apt-get");
        apt.args(["download", "--target-release=bookworm-backports"]).args(wanted).read()?;
        let needs = extract(work, kept)?;
        let libraries = needs.split([',', '\n']).filter_map(|need| need.split_whitespace().next());
        let libraries: Vec<_> = libraries.filter(|need| need.starts_with("lib")).collect();
        Ok(fs::write(kept.join("libraries"), libraries.join(" "))?)
    })?;
    let libraries = fs::read_to_string(folder.join("libraries"))?;
    packages(&libraries.split_whitespace().collect::<Vec<_>>())?;
    Ok(folder)
}

/// The folder `name` of the cache. The first time, `fill` gets a folder to work in and one to fill.
fn cached(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache()?.join(name);
    let _lock = lock(name)?;
    if folder.exists() {
        return Ok(folder);
    }
    refresh_lists();
    say(format_args!("unpacking {name} from Debian in {}", folder.display()));
    let work = cache()?.join(format!("{name}.unfinished"));
    let kept = work.join("kept");
    fresh_folder(&work)?;
    fs::create_dir(&kept)?;
    fill(&work, &kept)?;
    fs::rename(kept, &folder)?;
    fs::remove_dir_all(work)?;
    Ok(folder)
}

/// Unpacks the packages that lie in `downloads`, and gives a line of what each depends on.
fn extract(downloads: &Path, tree: &Path) -> Result<String> {
    let mut needs = Vec::new();
    for entry in fs::read_dir(downloads)? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            command("dpkg-deb").arg("--extract").args([&archive, tree]).run()?;
            needs.push(command("dpkg-deb").arg("--field").arg(&archive).arg("Depends").read()?);
        }
    }
    ensure!(!needs.is_empty(), "apt-get downloaded nothing");
    Ok(needs.join("\n"))
}

/// The folder `name` of the cache, with conda-forge's `package` in it. `None` if it is not there
/// yet and this machine has no micromamba.
pub fn from_conda_forge(name: &str, package: &[&str]) -> Result<Option<PathBuf>> {
    let folder = cache()?.join(name);
    let _lock = lock(name)?;
    let finished = folder.join("finished");
    if !finished.exists() {
        if command("micromamba").arg("--version").read().is_err() {
            return Ok(None);
        }
        say(format_args!("installing {} from conda-forge in {}", package[0], folder.display()));
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        command("micromamba")
            .args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"])
            .arg(&folder)
            .args(package)
            .run()?;
        fs::write(finished, "")?;
    }
    Ok(Some(folder))
}

fn refresh_lists() {
    static DONE: OnceLock<()> = OnceLock::new();
    DONE.get_or_init(|| {
        let _lock = lock("package lists");
        // One source that is out of reach fails the update, though the others may be enough.
        if let Err(error) = command("apt-get").args(["update", "--quiet=2"]).privileged().run() {
            say(format_args!("{error:#}; going on with the lists at hand"));
        }
    });
}
