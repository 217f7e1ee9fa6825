//! The functions that a name or a glob stands for.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::ProbedBinary;
use crate::binary::demangle::demangle;
use crate::binary::functions::Function;
use crate::text::glob::Glob;
use crate::text::nearest::did_you_mean;

/// What compilers add to the name of a copy that some of a function's callers use instead of it.
const CLONES: [&str; 5] = [".constprop.", ".isra.", ".lto_priv.", ".llvm.", ".__uniq."];

/// Numbers are places among the functions.
#[derive(Default)]
pub struct Names {
    /// Less versions and the marks of clones.
    by_stem: OnceCell<FxHashMap<String, Vec<usize>>>,
    /// What globs have found, by readable name.
    expanded: RefCell<FxHashMap<String, Vec<usize>>>,
}

/// A part that only its own function leads to is no function.
fn is_part(name: &str) -> bool {
    name.contains(".part.") || name.ends_with(".cold") || name.contains(".cold.")
}

fn stem(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    let end = CLONES.iter().filter_map(|mark| name.find(mark)).min().filter(|_| !is_part(name));
    &name[..end.unwrap_or(name.len())]
}

fn readable(function: &Function) -> String {
    demangle(stem(&function.name).as_bytes()).into()
}

/// `max` for `max<int>`, and `shop::Cart::add` for `shop::Cart<long>::add`.
fn without_parameters(name: &str) -> String {
    let mut depth = 0;
    let is_outside = |letter: &char| {
        depth += i32::from(matches!(letter, '<' | '['));
        let is_outside = depth == 0;
        depth -= i32::from(matches!(letter, '>' | ']') && depth > 0);
        is_outside
    };
    name.chars().filter(is_outside).collect()
}

/// A mangled name has each word of the readable one, so few are worth demangling. Those of C++'s
/// own library may be abbreviated.
fn surest_word(name: &str) -> &str {
    let start = name.split(['<', '[']).next().unwrap_or(name);
    let words = start.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_spelled = |word: &&str| {
        !["std", "operator", "anonymous", "namespace", "new", "delete"]
            .iter()
            .any(|it| it.contains(word))
    };
    words.filter(is_spelled).max_by_key(|word| word.len()).unwrap_or("")
}

impl ProbedBinary {
    fn with_word<'a>(&'a self, word: &'a str) -> impl Iterator<Item = (usize, &'a Function)> {
        self.functions.iter().enumerate().filter(move |(_, it)| it.name.contains(word))
    }

    fn exact(&self, wanted: &str) -> Vec<usize> {
        let by_stem = self.names.by_stem.get_or_init(|| {
            let mut all = FxHashMap::<String, Vec<usize>>::default();
            (0..)
                .zip(&self.functions)
                .for_each(|(at, it)| all.entry(stem(&it.name).into()).or_default().push(at));
            all
        });
        let (similar, versioned) =
            (by_stem.get(stem(wanted)).map_or(&[][..], Vec::as_slice), wanted.replace("@@", "@"));
        let is_it = |at: &usize| {
            let it = &self.functions[*at];
            it.name == wanted
                || it.versioned == versioned
                || stem(wanted) == wanted && !it.name.contains('@')
        };
        let found: Vec<usize> = similar.iter().copied().filter(is_it).collect();
        // A function that is kept only for old programs has no default version.
        if found.is_empty() && stem(wanted) == wanted { similar.into() } else { found }
    }

    /// Each function of a name once: overloads, instances, clones, and static ones of several files.
    pub fn named(&self, wanted: &str) -> Vec<&Function> {
        let mut found =
            self.names.expanded.borrow().get(wanted).cloned().unwrap_or_else(|| self.exact(wanted));
        for word in [surest_word(wanted), "_Z"] {
            if !found.is_empty() || word == "_Z" && !wanted.starts_with("std::") {
                break;
            }
            let similar = self.with_word(word).filter(|(_, it)| !is_part(&it.name));
            let is_it = |name: String| name == wanted || without_parameters(&name) == wanted;
            found.extend(similar.filter(|(_, it)| is_it(readable(it))).map(|(at, _)| at));
        }
        found.dedup_by_key(|at| self.functions[*at].address);
        found.into_iter().map(|at| &self.functions[at]).collect()
    }

    /// The readable names that fit a glob, sorted. A function goes by the plainest of those that it has.
    pub fn matching(&self, pattern: &str) -> Vec<String> {
        let (glob, mut names) =
            (Glob::new(pattern.as_bytes()), BTreeMap::<u64, (String, usize)>::new());
        let rank = |name: &str| (name.len() - name.trim_start_matches('_').len(), name.len());
        for (at, it) in
            self.with_word(surest_word(pattern)).filter(|(_, it)| !is_part(&it.name) && it.size > 0)
        {
            let name = readable(it);
            let is_better =
                names.get(&it.address).is_none_or(|(known, _)| rank(&name) < rank(known));
            if is_better && (glob.matches(name.as_bytes()) || glob.matches(it.name.as_bytes())) {
                names.insert(it.address, (name, at));
            }
        }
        let mut found = BTreeMap::<String, Vec<usize>>::new();
        names.into_values().for_each(|(name, at)| found.entry(name).or_default().push(at));
        let names = found.keys().cloned().collect();
        self.names.expanded.borrow_mut().extend(found);
        names
    }

    /// The error for a name that stands for none.
    pub fn refuse_name<T>(&self, wanted: &str) -> Result<T> {
        if self.functions.is_empty() {
            bail!("it is stripped of its symbols; give the function's address, as in 0x1234")
        }
        let mut words = wanted
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|it| !it.is_empty());
        let (last, scope) = (words.next_back().unwrap_or(wanted), words.next_back());
        let last = last.get(..last.len().div_ceil(2)).unwrap_or(last);
        let shown = |it: &Function| match it.name.contains(last)
            || scope.is_some_and(|scope| it.name.contains(scope))
        {
            true => readable(it),
            false => it.name.clone(),
        };
        let near = did_you_mean(wanted, self.functions.iter().map(shown));
        bail!("it defines no function '{wanted}'{near}")
    }
}
