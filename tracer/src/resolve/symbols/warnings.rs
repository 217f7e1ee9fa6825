//! What the user is told about addresses that got no name.

use std::collections::{BTreeMap, BTreeSet};

use super::binary::Binary;
use super::chain::Cut;
use super::locate::Problem;

/// The most binaries that are named one by one.
const MAX_NAMED: usize = 20;

/// How the addresses that were asked about have fared.
#[derive(Default)]
pub(super) struct Tally {
    pub asked: u64,
    pub unnamed: u64,
    pub in_kernel: u64,
    pub in_generated_code: u64,
    pub in_no_map: u64,
    pub chains: u64,
    pub cuts: BTreeMap<Cut, u64>,
    /// What would give a runtime's code names.
    pub runtimes: BTreeSet<&'static str>,
    wrong_files: BTreeSet<String>,
    more_wrong_files: bool,
}

impl Tally {
    /// Takes note of a binary at its first address that has no name.
    #[cold]
    pub fn examine(&mut self, binary: &Binary) {
        let reason = match binary.found {
            Some(Err(Problem::OtherBuild)) => "its build id is not that of the traced binary",
            Some(Err(Problem::Replaced)) => "it was replaced after it was mapped",
            Some(Err(Problem::Unproven)) => "nothing shows that it is the traced binary",
            _ => return,
        };
        let path = shown(binary);
        let line = format!("no symbols from {path}: {reason}; give the right one with --symfs");
        if self.wrong_files.len() < MAX_NAMED {
            self.wrong_files.insert(line);
        } else {
            self.more_wrong_files |= !self.wrong_files.contains(&line);
        }
    }

    pub fn warnings<'a>(
        &self,
        kernel_problem: Option<&str>,
        binaries: impl Iterator<Item = &'a Binary>,
    ) -> Vec<String> {
        let mut lines: Vec<String> = self.wrong_files.iter().cloned().collect();
        lines
            .extend(self.more_wrong_files.then(|| "more binaries than these did not match".into()));
        lines.extend(kernel_problem.map(|problem| format!("no kernel symbols: {problem}")));
        let cut = |(cut, count): (&Cut, &u64)| {
            format!("{count} of {} call chains were cut, {}", self.chains, cut.advice())
        };
        lines.extend(self.cuts.iter().map(cut));
        lines.extend(self.runtimes.iter().map(|&advice| advice.into()));
        if self.unnamed <= self.asked / 2 {
            return lines;
        }
        let worst = binaries.max_by_key(|binary| binary.unnamed).map(|binary| {
            let remedy = match binary.layout() {
                Some(_) => "which is stripped: install its debug symbols",
                None => "which was not found: give a copy of the traced files with --symfs",
            };
            (binary.unnamed, format!("in {}, {remedy}", shown(binary)))
        });
        let causes = [
            (self.in_kernel, "in the kernel: give its symbols with --kallsyms or --vmlinux"),
            (self.in_generated_code, "in generated code: have its runtime write /tmp/perf-PID.map"),
            (self.in_no_map, "in no known map: without frame pointers, use --call-graph dwarf"),
        ];
        let causes =
            causes.into_iter().map(|(count, cause)| (count, cause.to_owned())).chain(worst);
        let (count, cause) = causes.max().unwrap_or_default();
        let Self { unnamed, asked, .. } = self;
        lines.push(format!("{unnamed} of {asked} frames have no symbol; {count} are {cause}"));
        lines
    }
}

fn shown(binary: &Binary) -> String {
    String::from_utf8_lossy(&binary.wanted.map.path).escape_debug().to_string()
}
