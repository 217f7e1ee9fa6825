//! Imports point one way: a module uses only those before it in its order. Tests may use any.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// Bottom to top, a layer on each line. A file belongs to the longest entry that its path starts with.
const LIBRARY: &str = "
    error warning text
    model::wire model::tracepoint model::record model::perfdata model::span model::itrace
    model::summary model
    sys
    binary binary::flow binary::prologue binary::dwarf binary::usdt binary::probed binary::returns
    event::pmu event::probe event::fetch event
    query::filter query query::summary query::capture
    tracee
    stream::machine stream stream::spans
    resolve::memo resolve::symbols resolve
    source::perfdata source::itrace source::dlfilter source::live source
    count::metrics count::counters count
    sink::perfdata sink::summary sink::print sink::profile sink::export sink
    session::evlist session session::summary
    cli::top cli internal lib main";

/// Likewise, for tracer-py.
const BINDINGS: &str = "
    interpreter convert script keywords sequence counts evsel deltas
    records::attributes records::held records::event records::stacks records::extras
    records::call_return records::sample records::side_band records::classic records
    state feed data evlist
    functions metrics pmus live session summarize profile lib";

fn place(order: &str, path: &[&str]) -> Option<usize> {
    let find = |len| order.split_whitespace().position(|entry| entry == path[..len].join("::"));
    (1..=path.len()).rev().find_map(find)
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.ends_with(path.with_extension("rs")).then_some(path)),
    }
}

#[test]
fn no_import_of_the_library_points_up() {
    check("src", LIBRARY);
}

#[test]
fn no_import_of_the_bindings_points_up() {
    check("../tracer-py/src", BINDINGS);
}

fn check(folder: &str, order: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    assert!(root.is_dir(), "there is no {root:?}");
    let place = |path: &[&str]| place(order, path);
    let paths = Regex::new(r"//.*|\b(crate::|(?:super::)+)((?:\w+::)*)(\{[^;]*|\w+)").unwrap();
    let mut faults = Vec::new();
    for file in sources(root.clone()) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<_> = name.to_str().unwrap().trim_end_matches("/mod").split('/').collect();
        let own = place(&module).unwrap_or_else(|| panic!("{name:?} is in no layer"));
        let is_listed = name.iter().count() < 3 || place(&module[..1]) != Some(own);
        assert!(is_listed, "the folder of {name:?} needs a place in the order");
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("\nmod tests {").next().unwrap();
        for found in paths.captures_iter(code).filter(|found| found.get(1).is_some()) {
            let up = found[1].matches("super").count();
            let base = &module[..if up == 0 { 0 } else { module.len().saturating_sub(up) }];
            for leaf in found[3].split([',', '{', '}']) {
                let rest = found[2].split_terminator("::").chain(leaf.trim().split("::"));
                let path: Vec<_> = base.iter().copied().chain(rest).collect();
                if place(&path) > Some(own) {
                    faults.push(format!("{} uses {}", module.join("::"), path.join("::")));
                }
            }
        }
    }
    assert!(faults.is_empty(), "these imports point up:\n{}", faults.join("\n"));
}
