//! The functions of the kernel and of its modules.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use super::{Probe, ProbePoint, is_glob};
use crate::binary::kernel_types::KernelTypes;
use crate::error::usage;
use crate::sys::btf::Btf;
use crate::text::glob::Glob;
use crate::text::nearest::did_you_mean;

#[derive(Clone, Default)]
struct KernelFunction {
    addresses: Vec<u64>,
    module: Option<String>,
}

#[derive(Default)]
pub struct KernelFunctions {
    /// `/proc/kallsyms`.
    symbols: OnceCell<String>,
    /// tracefs's list of the functions that can be traced, if a glob has needed it.
    pub traceable: Option<String>,
    found: FxHashMap<String, KernelFunction>,
    btf: OnceCell<Result<Btf>>,
    modules: FxHashMap<String, Option<Btf>>,
}

/// The name, the address and the module in a line of `/proc/kallsyms` that is a function's.
fn function(line: &str) -> Option<(&str, u64, Option<&str>)> {
    let mut words = line.split_ascii_whitespace();
    let (address, _, name) =
        (words.next()?, words.next().filter(|it| "tTwW".contains(it))?, words.next()?);
    Some((
        name,
        u64::from_str_radix(address, 16).ok()?,
        words.next().map(|it| it.trim_matches(['[', ']'])),
    ))
}

impl KernelFunctions {
    pub fn find(&mut self, wanted: &str, on_return: bool) -> Result<Vec<Probe>> {
        let in_name = |letter: char| letter.is_ascii_alphanumeric() || "_.:*?[]!-".contains(letter);
        if wanted.is_empty() || !wanted.chars().all(in_name) {
            return Err(usage("expected a function's name, as in kprobe:vfs_read"));
        }
        let probe = |name: &str, addresses: &[u64]| {
            let has_twins = addresses.len() > 1 && !addresses.contains(&0);
            let point =
                |&offset: &u64| ProbePoint { offset, is_entry: true, ..ProbePoint::default() };
            let points = if has_twins { addresses } else { &[0] }.iter().map(point).collect();
            Probe { function: name.into(), on_return, points, ..Probe::default() }
        };
        if let Some(known) = self.found.get(wanted) {
            return Ok(vec![probe(wanted, &known.addresses)]);
        }
        let symbols =
            self.symbols.get_or_init(|| fs::read_to_string("/proc/kallsyms").unwrap_or_default());
        // The kernel itself knows `module:function`.
        if (symbols.is_empty() || wanted.contains(':')) && !is_glob(wanted) {
            return Ok(vec![probe(wanted, &[])]);
        }
        let (glob, mut found) =
            (Glob::new(wanted.as_bytes()), BTreeMap::<&str, KernelFunction>::new());
        let word = wanted
            .split('[')
            .next()
            .and_then(|it| it.split(['*', '?']).max_by_key(|it| it.len()))
            .unwrap_or("");
        let traceable = self.traceable.as_ref().filter(|_| is_glob(wanted));
        let traceable: Option<BTreeSet<&str>> = traceable.map(|it| {
            it.lines()
                .filter(|it| it.contains(word))
                .filter_map(|it| it.split(' ').next())
                .collect()
        });
        let mut end = 0;
        while let Some(at) =
            symbols[end..].find(word).filter(|_| end < symbols.len()).map(|at| end + at)
        {
            let start = symbols[..at].rfind('\n').map_or(0, |at| at + 1);
            end = symbols[at..].find('\n').map_or(symbols.len(), |len| at + len + 1);
            if let Some((name, address, module)) = function(&symbols[start..end])
                && glob.matches(name.as_bytes())
                && traceable.as_ref().is_none_or(|all| all.contains(name))
            {
                let own = found.entry(name).or_default();
                own.addresses.push(address);
                own.module = module.map(Into::into);
            }
        }
        let names = symbols.lines().filter_map(function).map(|it| it.0);
        ensure!(
            !found.is_empty(),
            "the kernel has no such function as '{wanted}'{}",
            did_you_mean(wanted, names)
        );
        let probes = found.iter().map(|(name, it)| probe(name, &it.addresses)).collect();
        self.found.extend(found.into_iter().map(|(name, it)| (name.into(), it)));
        Ok(probes)
    }

    /// With those of the function's module.
    pub fn types(&mut self, function: Option<&str>) -> Result<KernelTypes<'_>> {
        let kernel = self
            .btf
            .get_or_init(|| Btf::read("vmlinux"))
            .as_ref()
            .map_err(|error| anyhow!("{error:#}"))?;
        let module = function.and_then(|name| self.found.get(name)?.module.as_ref());
        let module = module.and_then(|name| {
            self.modules.entry(name.clone()).or_insert_with(|| Btf::read(name).ok()).as_ref()
        });
        Ok(KernelTypes { kernel, module })
    }
}
