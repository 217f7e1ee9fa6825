//! `uprobe:`, `kprobe:`, their return probes, and `usdt:`: from a name to the instructions to probe.

mod kernel;
mod paths;
mod usdt;
mod user;

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kernel::KernelFunctions;
use rustc_hash::FxHashMap;

use crate::binary::probed::ProbedBinary;
use crate::binary::returns::Returns;
use crate::error::usage;
use crate::model::access::{Fetched, FetchedKind, Place, Reading};
use crate::model::record::Attr;
use crate::model::tracepoint::Int;

/// How many binaries are kept open.
const MAX_BINARIES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// Its function's, or a static probe's own.
    pub function: String,
    pub site: ProbeSite,
    pub on_return: bool,
    pub is_static: bool,
    /// Its calls belong to goroutines, which change threads and whose stacks move.
    pub is_go: bool,
    /// One for each function of its name, or for each site of a static probe.
    pub points: Vec<ProbePoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ProbeSite {
    #[default]
    Kernel,
    User(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbePoint {
    /// The address that was meant, and that of the instruction that is probed for it.
    pub address: u64,
    pub probed: u64,
    /// The latter's offset in its file. In the kernel it is its address, or 0 if its name tells.
    pub offset: u64,
    /// The offset in the file of a static probe's semaphore, or 0.
    pub semaphore: u64,
    /// It is the start of a function.
    pub is_entry: bool,
    /// For a `uretprobe:`.
    pub returns: Option<Returns>,
    /// Its function has no frame there, so that frame pointers lead past its caller.
    pub hides_caller: bool,
    /// A static probe's.
    pub arguments: Vec<(Int, Place)>,
}

impl Probe {
    pub fn path(&self) -> Option<&Path> {
        if let ProbeSite::User(path) = &self.site { Some(path) } else { None }
    }

    /// Its file and the reason, if it needs the kernel's return probe for user space.
    pub fn hidden_returns(&self) -> Option<(&Path, &str)> {
        self.points.iter().find_map(|point| match &point.returns {
            Some(Returns::Hidden(why)) => Some((self.path()?, &**why)),
            _ => None,
        })
    }

    /// Whether each hit of its return instructions is a return of its function.
    pub fn has_plain_returns(&self) -> bool {
        self.points.iter().all(|point| {
            matches!(&point.returns, Some(Returns::At(sites)) if sites.iter().all(|it| it.1.returns))
        })
    }

    /// Probes of one instruction each, whose hits add up to its own, with the attrs that open them.
    pub fn parts(&self, attr: &Attr) -> Vec<(Self, Attr)> {
        let part = |point: ProbePoint| Self { points: vec![point], ..self.clone() };
        let plain = self.points.iter().flat_map(|point| match &point.returns {
            Some(Returns::At(sites)) => &sites[..],
            _ => &[],
        });
        match self.has_plain_returns() {
            // The return bit is all that a probe has in `config`.
            true => Vec::from_iter(plain.map(|&(offset, _)| {
                (
                    part(ProbePoint { offset, ..ProbePoint::default() }),
                    Attr { config: 0, ..attr.clone() },
                )
            })),
            false => self.points.iter().map(|point| (part(point.clone()), attr.clone())).collect(),
        }
    }

    /// Whether both are uprobes of one instruction, by whatever paths.
    pub fn shares_a_point(&self, other: &Self) -> bool {
        let file =
            |probe: &Self| probe.path()?.metadata().ok().map(|file| (file.dev(), file.ino()));
        self.points.iter().any(|own| other.points.iter().any(|it| it.offset == own.offset))
            && file(self).is_some_and(|own| file(other) == Some(own))
    }

    /// Puts its first point into the attr, which then points to the result: keep that until it is opened.
    pub fn aim(&self, attr: &mut Attr) -> io::Result<CString> {
        let (offset, semaphore) =
            self.points.first().map_or((0, 0), |it| (it.offset, it.semaphore));
        self.aim_at(offset, semaphore, attr)
    }

    pub fn aim_at(&self, offset: u64, semaphore: u64, attr: &mut Attr) -> io::Result<CString> {
        let name = CString::new(
            self.path().map_or(self.function.as_bytes(), |it| it.as_os_str().as_bytes()),
        )?;
        let is_by_address = self.site == ProbeSite::Kernel && offset != 0;
        (attr.config1, attr.config2) =
            (if is_by_address { 0 } else { name.as_ptr() as u64 }, offset);
        attr.config |= semaphore << 32;
        Ok(name)
    }

    /// A static probe's arguments. Where its sites differ in a type, that is one that holds them all.
    pub fn fields(&self) -> Vec<Fetched> {
        let field = |at: usize| {
            let each = self.points.iter().map(|point| point.arguments.get(at));
            let kinds = each.clone().flatten().map(|it| FetchedKind::Integer(it.0));
            let kind = kinds.reduce(|one, two| one.with(two).unwrap_or(one))?;
            let readings =
                each.map(|it| it.and_then(|(int, place)| place.integer(*int)).map(Reading::Number));
            Some(Fetched {
                name: format!("arg{at}"),
                kind,
                is_asked: false,
                readings: readings.collect(),
            })
        };
        (0..).map_while(field).collect()
    }
}

/// Finds probes, and keeps what it has read for the next.
#[derive(Default)]
pub struct ProbeFinder {
    /// Whose binaries a probe's path or short name means first.
    pub processes: Vec<u32>,
    pub command: Option<OsString>,
    /// What is not probed, though a name stands for it.
    pub notes: Vec<String>,
    paths: FxHashMap<String, PathBuf>,
    binaries: FxHashMap<PathBuf, ProbedBinary>,
    pub(super) kernel: KernelFunctions,
}

/// Parts the binary from what follows, whose name may have `::` in it.
fn split(target: &str) -> Option<(&str, &str)> {
    let is_alone = |&at: &usize| !target[..at].ends_with(':') && !target[at + 1..].starts_with(':');
    let alone = || target.match_indices(':').map(|(at, _)| at).filter(is_alone);
    // Some of Go's names have a colon too.
    let at = alone().find(|&at| Path::new(&target[..at]).is_file()).or_else(|| alone().next())?;
    Some((&target[..at], &target[at + 1..]))
        .filter(|(binary, rest)| !binary.is_empty() && !rest.is_empty())
}

fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

impl ProbeFinder {
    pub(super) fn binary(&mut self, path: &Path) -> Result<&ProbedBinary> {
        if !self.binaries.contains_key(path) {
            if self.binaries.len() == MAX_BINARIES {
                self.binaries.clear();
            }
            self.binaries.insert(path.into(), ProbedBinary::open(path)?);
        }
        Ok(&self.binaries[path])
    }

    /// Reads an event for which `is_probe` holds. Gives each match of a glob, with its event's name.
    pub fn find(&mut self, event: &str) -> Result<Vec<(String, Probe)>> {
        let (prefix, target) = event.split_once(':').unwrap_or((event, ""));
        let on_return = prefix.ends_with("retprobe");
        if prefix.starts_with('k') {
            let probes = self.kernel.find(target, on_return)?.into_iter();
            return Ok(probes
                .map(|probe| (format!("{prefix}:{}", probe.function), probe))
                .collect());
        }
        let what = if prefix == "usdt" { "provider:name" } else { "function" };
        let (binary, name) = split(target)
            .ok_or_else(|| usage(format!("expected {prefix}:/path/to/binary:{what}")))?;
        if !self.paths.contains_key(binary) {
            let path = paths::find(binary, &self.processes, self.command.as_deref())?;
            self.paths.insert(binary.into(), path);
        }
        let (path, processes, mut notes) =
            (self.paths[binary].clone(), self.processes.clone(), Vec::new());
        let found = self.binary(&path).and_then(|binary| match prefix {
            "usdt" => usdt::find(binary, name, &mut notes),
            _ => user::Search { binary, on_return, processes: &processes, notes: &mut notes }
                .find(name),
        });
        notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut notes);
        let probes = found.with_context(|| format!("cannot probe {}", path.display()))?.into_iter();
        Ok(probes.map(|probe| (format!("{prefix}:{binary}:{}", probe.function), probe)).collect())
    }
}
