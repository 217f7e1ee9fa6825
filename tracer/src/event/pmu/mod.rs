//! Performance monitoring units as sysfs describes them: their terms, events and CPUs.

mod term;
pub mod vendor;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub use term::{Term, TermFormat, config_word, number};
use vendor::{CpuId, Vendor};

use crate::model::record::Attr;
use crate::sys::cpus;
use crate::text::glob::Glob;

/// What one count of an event is worth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measure {
    /// A count times this is in `unit`.
    pub scale: Option<f64>,
    pub unit: Option<String>,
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
    pub description: Option<String>,
    pub long_description: Option<String>,
    pub topic: Option<String>,
    pub deprecated: bool,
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
    /// The version of its hardware, by which a vendor's events are chosen.
    identifier: Option<String>,
    cpuid: Option<CpuId>,
    directory: PathBuf,
    vendor_aliases: Vec<Arc<Alias>>,
    formats: OnceLock<BTreeMap<String, TermFormat>>,
    aliases: OnceLock<Vec<Arc<Alias>>>,
}

pub(crate) fn read_line(path: &Path) -> Option<String> {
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
            identifier: read_line(&directory.join("identifier")),
            cpuid: None,
            name,
            directory,
            vendor_aliases: Vec::new(),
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

    /// Its events, by name. Where the kernel and the vendor both have one, the kernel says how it is
    /// encoded and the vendor what it means.
    pub fn aliases(&self) -> &[Arc<Alias>] {
        self.aliases.get_or_init(|| {
            let vendors = self.vendor_aliases.iter().map(|it| (it.name.clone(), it.clone()));
            let mut all: BTreeMap<_, _> = vendors.collect();
            for alias in self.sysfs_aliases() {
                let key = alias.name.to_lowercase();
                let described = all.remove(&key).map(Arc::unwrap_or_clone).unwrap_or_default();
                let Alias { name, terms, measure, .. } = alias;
                all.insert(key, Arc::new(Alias { name, terms, measure, ..described }));
            }
            all.into_values().collect()
        })
    }

    /// A number from its `caps` folder.
    pub fn capability(&self, name: &str) -> Option<u64> {
        number(&read_line(&self.directory.join("caps").join(name))?)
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
                snapshot: detail("snapshot").is_some_and(|value| value != "0"),
            };
            Alias { name: name.clone(), terms: terms.clone(), measure, ..Alias::default() }
        };
        files.iter().filter(|(name, _)| !is_detail(name)).map(alias).collect()
    }

    /// Names are compared without regard to case.
    pub fn alias(&self, name: &str) -> Option<&Alias> {
        self.aliases().iter().find(|alias| alias.name.eq_ignore_ascii_case(name)).map(Arc::as_ref)
    }

    /// Its name without the number of its instance.
    pub fn family(&self) -> &str {
        without_instance(&self.name)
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

/// Where the descriptions of PMUs come from.
#[derive(Clone, Debug)]
pub struct Sources {
    pub sysfs: PathBuf,
    /// A folder in perf's pmu-events format.
    pub vendor_folder: Option<PathBuf>,
    /// Chooses the vendor's model in place of this machine's CPU.
    pub cpuid: Option<String>,
}

impl Sources {
    /// `SYSFS_PATH` and `PERF_CPUID` mean what they do to perf.
    pub fn from_environment() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        Self {
            sysfs: variable("SYSFS_PATH").unwrap_or_else(|| "/sys".into()).into(),
            vendor_folder: variable("PTRACE_LIVE_PMU_EVENTS").map(PathBuf::from),
            cpuid: variable("PERF_CPUID").map(|id| id.to_string_lossy().into_owned()),
        }
    }
}

/// Every PMU of a machine: those of the cores first, then by name.
#[derive(Debug)]
pub struct Pmus {
    list: Vec<Pmu>,
    /// The id of the first kind of core.
    pub cpuid: Option<CpuId>,
    pub vendor: Vendor,
}

impl Pmus {
    pub fn read(sources: &Sources) -> Result<Self> {
        let path = sources.sysfs.join("bus/event_source/devices");
        let entries = fs::read_dir(&path)
            .with_context(|| format!("cannot list the PMUs in {}", path.display()))?;
        let mut list: Vec<_> = entries.flatten().filter_map(|it| Pmu::read(it.path())).collect();
        list.sort_by_cached_key(|pmu| {
            (!pmu.is_core, pmu.family().to_owned(), pmu.name.len(), pmu.name.clone())
        });
        let Some(folder) = &sources.vendor_folder else {
            return Ok(Self { list, cpuid: None, vendor: Vendor::default() });
        };
        let id_of =
            |cpu| sources.cpuid.clone().map(CpuId).or_else(|| CpuId::of_cpu(&sources.sysfs, cpu));
        for pmu in list.iter_mut().filter(|pmu| pmu.is_core) {
            pmu.cpuid = id_of(pmu.cpus.iter().flatten().next().copied().unwrap_or(0));
        }
        let cpuid = list.first().and_then(|pmu| pmu.cpuid.clone()).or_else(|| id_of(0));
        let vendor = Vendor::load(folder, cpuid.as_ref(), &mut list)
            .context("cannot load the vendor's events")?;
        Ok(Self { list, cpuid, vendor })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pmu> {
        self.list.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Pmu> {
        self.iter().find(|pmu| pmu.name == name)
    }

    /// Whether there are several kinds of core, each with its own PMU.
    pub fn is_hybrid(&self) -> bool {
        self.iter().filter(|pmu| pmu.is_core).count() > 1
    }
}
