//! The `#` literals: facts about the machine and about what is counted on it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::event::Catalog;
use crate::event::pmu::read_line;
use crate::event::pmu::vendor::cpuinfo;
use crate::sys::cpus;
use crate::text::nearest::did_you_mean;

const NAMES: [&str; 11] = [
    "core_wide",
    "has_pmem",
    "num_cores",
    "num_cpus",
    "num_cpus_online",
    "num_dies",
    "num_packages",
    "slots",
    "smt_on",
    "system_tsc_freq",
    "target_cpu",
];

/// What the metrics will be computed for.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// Whether CPUs are counted, rather than tasks.
    pub whole_cpus: bool,
    /// Empty for all.
    pub cpus: Vec<u32>,
    /// Of several kinds of core, count on this one only.
    pub pmu: Option<String>,
    /// Also count what the thresholds need.
    pub thresholds: bool,
}

struct Topology(PathBuf);

impl Topology {
    fn list(&self, file: &str) -> Option<Vec<u32>> {
        cpus::parse_list(&read_line(&self.0.join(file))?).ok()
    }

    /// The distinct sets of CPUs that share a core, a die or a package.
    fn sets(&self, part: &str) -> Option<BTreeSet<Vec<u32>>> {
        let of_cpu = |cpu| self.list(&format!("cpu{cpu}/topology/{part}_cpus_list"));
        self.list("online")?.into_iter().map(of_cpu).collect()
    }

    fn smt_on(&self) -> Option<bool> {
        Some(self.sets("core")?.iter().any(|threads| threads.len() > 1))
    }

    /// Whether each core is counted with all its threads or not at all.
    fn is_core_wide(&self, setting: &Setting) -> Option<bool> {
        let chosen = |cpu| setting.cpus.contains(cpu);
        let cores = self.sets("core")?;
        let whole = cores.iter().all(|core| core.iter().all(chosen) || !core.iter().any(chosen));
        Some(setting.whole_cpus && whole)
    }
}

/// In hertz, from the CPU's crystal or else from a model name that ends in `@ 2.10GHz`.
fn tsc_frequency() -> Option<f64> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        const TSC_LEAF: u32 = 0x15;
        let leaf = (__cpuid(0).eax >= TSC_LEAF).then(|| __cpuid(TSC_LEAF));
        if let Some(leaf) = leaf.filter(|leaf| leaf.eax != 0 && leaf.ebx != 0 && leaf.ecx != 0) {
            return Some(f64::from(leaf.ecx) * f64::from(leaf.ebx) / f64::from(leaf.eax));
        }
    }
    let model = cpuinfo("model name")?;
    Some(model.rsplit_once('@')?.1.trim().strip_suffix("GHz")?.parse::<f64>().ok()? * 1e9)
}

pub fn value(name: &str, catalog: &Catalog, setting: &Setting) -> Result<f64> {
    let sysfs = &catalog.sources().sysfs;
    let topology = Topology(sysfs.join("devices/system/cpu"));
    let count = |part| Some(topology.sets(part)?.len() as f64);
    let value = match name {
        "core_wide" => topology.is_core_wide(setting).map(f64::from),
        "has_pmem" => Some(sysfs.join("firmware/acpi/tables/NFIT").exists().into()),
        "num_cores" => count("core"),
        "num_cpus" => topology.list("present").map(|cpus| cpus.len() as f64),
        "num_cpus_online" => topology.list("online").map(|cpus| cpus.len() as f64),
        "num_dies" => count("die").or_else(|| count("package")),
        "num_packages" => count("package"),
        "slots" => {
            let meant = |name: &String| setting.pmu.as_ref().is_none_or(|pmu| pmu == name);
            let mut pmus = catalog.pmus()?.iter().filter(|pmu| meant(&pmu.name));
            pmus.find_map(|pmu| pmu.capability("slots")).filter(|&it| it > 0).map(|it| it as f64)
        }
        "smt_on" => topology.smt_on().map(f64::from),
        "system_tsc_freq" => tsc_frequency(),
        "target_cpu" => Some(setting.whole_cpus.into()),
        _ => bail!("there is no literal #{name}{}", did_you_mean(name, NAMES)),
    };
    value.with_context(|| format!("this machine does not tell #{name}"))
}
