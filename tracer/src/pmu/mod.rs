//! Performance monitoring units as sysfs describes them: their terms, events and CPUs.

mod term;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

pub use term::{Term, TermFormat, config_word, number};

use crate::glob::Glob;
use crate::record::Attr;
use crate::sys::cpus;

/// What one count of an event is worth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measure {
    /// A count times this is in `unit`.
    pub scale: Option<f64>,
    pub unit: Option<String>,
    /// Every CPU of a package reads the same counter.
    pub per_package: bool,
    /// The value is a level, not a sum, so that differences mean nothing.
    pub snapshot: bool,
}

/// An event that a PMU knows by name.
#[derive(Clone, Debug, Default)]
pub struct Alias {
    pub name: String,
    /// As in `event=0x3c,umask=0x1`. A value of `?` is for the user to give.
    pub terms: String,
    pub measure: Measure,
}

#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    /// The attr's `type` for its events.
    pub kind: u32,
    /// The CPUs on which to open its events, if not all.
    pub cpus: Option<Vec<u32>>,
    /// Whether it is in the CPU cores, and so counts the generic hardware events.
    pub is_core: bool,
    directory: PathBuf,
    formats: OnceLock<BTreeMap<String, TermFormat>>,
    aliases: OnceLock<Vec<Alias>>,
}

fn read_line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// The files of a folder, by name.
fn read_files(directory: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let file =
        |entry: fs::DirEntry| entry.file_name().into_string().ok().zip(read_line(&entry.path()));
    entries.filter_map(file).collect()
}

impl Pmu {
    fn read(directory: PathBuf) -> Option<Self> {
        let name = directory.file_name()?.to_str()?.to_owned();
        let list = |file| cpus::parse_list(&read_line(&directory.join(file))?).ok();
        let own_cores = list("cpus");
        Some(Self {
            kind: read_line(&directory.join("type"))?.parse().ok()?,
            is_core: own_cores.is_some() || name == "cpu",
            cpus: list("cpumask").or(own_cores),
            name,
            directory,
            formats: OnceLock::new(),
            aliases: OnceLock::new(),
        })
    }

    /// Its terms, by name.
    pub fn formats(&self) -> &BTreeMap<String, TermFormat> {
        self.formats.get_or_init(|| {
            let files = read_files(&self.directory.join("format")).into_iter();
            files.filter_map(|(name, text)| Some((name, TermFormat::parse(&text)?))).collect()
        })
    }

    pub fn aliases(&self) -> &[Alias] {
        self.aliases.get_or_init(|| self.sysfs_aliases())
    }

    fn sysfs_aliases(&self) -> Vec<Alias> {
        let files = read_files(&self.directory.join("events"));
        let is_detail = |name: &str| {
            [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|end| name.ends_with(end))
        };
        let alias = |(name, terms): (&String, &String)| {
            let detail = |suffix| files.get(&format!("{name}.{suffix}"));
            let measure = Measure {
                scale: detail("scale").and_then(|scale| scale.parse().ok()),
                unit: detail("unit").cloned(),
                per_package: detail("per-pkg").is_some_and(|value| value != "0"),
                snapshot: detail("snapshot").is_some_and(|value| value != "0"),
            };
            Alias { name: name.clone(), terms: terms.clone(), measure }
        };
        files.iter().filter(|(name, _)| !is_detail(name)).map(alias).collect()
    }

    /// Names are compared without regard to case.
    pub fn alias(&self, name: &str) -> Option<&Alias> {
        self.aliases().iter().find(|alias| alias.name.eq_ignore_ascii_case(name))
    }

    /// Whether a user means this PMU by `pattern`: its name or a glob, in which the prefix
    /// `uncore_` and the number of an instance may be left out.
    pub fn answers_to(&self, pattern: &str) -> bool {
        let glob = Glob::new(pattern.as_bytes());
        let names = [self.name.as_str(), self.name.trim_start_matches("uncore_")];
        let mut names = names.into_iter().flat_map(|name| [name, without_instance(name)]);
        names.any(|name| glob.matches(name.as_bytes()))
    }

    /// Puts a term's value into the attr. Says whether this PMU has that term.
    pub fn encode(&self, term: &Term<'_>, attr: &mut Attr) -> Result<bool> {
        let Some(format) = self.formats().get(term.name) else { return Ok(false) };
        let (value, max) = (term.number()?, format.max());
        ensure!(value <= max, "the term '{term}' is too large; {} takes up to {max:#x}", self.name);
        format.store(value, attr);
        Ok(true)
    }
}

/// `uncore_imc` for `uncore_imc_3`. Arm numbers an instance by its address, in hexadecimal.
fn without_instance(name: &str) -> &str {
    let is_number = |end: &str| {
        end.bytes().all(|digit| digit.is_ascii_digit())
            || end.len() > 2 && end.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    name.rsplit_once('_').filter(|(_, end)| is_number(end)).map_or(name, |(stem, _)| stem)
}

/// Every PMU of a machine: those of the cores first, then by name.
#[derive(Debug)]
pub struct Pmus(Vec<Pmu>);

impl Pmus {
    pub fn read(sysfs: &Path) -> Result<Self> {
        let path = sysfs.join("bus/event_source/devices");
        let entries = fs::read_dir(&path)
            .with_context(|| format!("cannot list the PMUs in {}", path.display()))?;
        let mut pmus: Vec<_> = entries.flatten().filter_map(|it| Pmu::read(it.path())).collect();
        pmus.sort_by_cached_key(|pmu| {
            (!pmu.is_core, without_instance(&pmu.name).to_owned(), pmu.name.len(), pmu.name.clone())
        });
        Ok(Self(pmus))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pmu> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Pmu> {
        self.iter().find(|pmu| pmu.name == name)
    }

    /// Whether there are several kinds of core, each with its own PMU.
    pub fn is_hybrid(&self) -> bool {
        self.iter().filter(|pmu| pmu.is_core).count() > 1
    }
}
