//! `--fetch` and `--args`: more fields for an event, typed by DWARF or BTF.

mod bind;
mod parse;
mod scope;

use anyhow::{Context, Result, anyhow, ensure};
use bind::Bound;
pub use parse::{Item, items};
pub use scope::is_output;
use scope::{Scope, Value};

use super::probe::{Probe, ProbeFinder};
use crate::binary::types::{Variable, VariableRole};
use crate::model::access::Fetched;
use crate::model::tracepoint::Format;

const UNREADABLE: &str = "the compiler has removed it there, or put it where eBPF cannot read";

/// What an event is.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Probe(&'a Probe),
    /// With the format of its enter, if it is a system call's exit.
    Tracepoint(&'a Format, Option<&'a Format>),
}

/// A declared argument, as `list` shows it.
pub struct Declared {
    pub name: String,
    pub type_name: String,
    pub is_readable: bool,
}

/// One that C would take.
pub fn field_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
}

/// One field from what each point gives. A point that lacks the value leaves it out.
fn merge(name: &str, each: Vec<Result<Bound>>) -> Result<Fetched> {
    let mut kinds = each.iter().flatten().map(|it| it.0);
    let Some(first) = kinds.next() else {
        return Err(each.into_iter().find_map(Result::err).unwrap_or_else(|| anyhow!(UNREADABLE)));
    };
    let kind = kinds.try_fold(first, |all, kind| all.with(kind));
    let kind = kind.context("it is text in one function of that name and a number in another; probe one by its mangled name")?;
    let readings: Vec<_> = each.into_iter().map(|it| it.ok()?.1).collect();
    ensure!(readings.iter().any(Option::is_some), UNREADABLE);
    Ok(Fetched { name: field_name(name), kind, is_asked: true, readings })
}

/// The arguments or the results, by name. Go calls those that have none `~r0` and the like.
fn declared<'a>(scope: &'a Scope<'_>) -> impl Iterator<Item = (&'a str, &'a Variable)> {
    let all = scope.declared.iter().flatten().filter(|it| it.role != VariableRole::Local);
    all.enumerate().filter(|(_, it)| !it.name.is_empty() && it.name != "_").map(|(at, it)| {
        let is_first_result =
            at == 0 && it.role == VariableRole::Result && it.name.starts_with('~');
        (if is_first_result { "ret" } else { it.name.trim_start_matches('~') }, it)
    })
}

/// The names at each point of an event.
pub struct Scopes<'a>(Vec<Scope<'a>>);

impl Scopes<'_> {
    pub fn fetch(&self, item: &Item) -> Result<Fetched> {
        let word =
            item.text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        merge(
            &item.name,
            self.0
                .iter()
                .map(|it| it.bind(&it.value(&item.expression)?, word, item.kind))
                .collect(),
        )
    }

    pub fn knows(&self, item: &Item) -> bool {
        self.0.iter().any(|scope| scope.find(item.expression.root()).is_some())
    }

    /// Each by its name. It fails if no point is described.
    pub fn arguments(&self) -> Result<Vec<(String, Result<Fetched>)>> {
        if let Some(Err(why)) =
            self.0.iter().map(|it| it.declared.as_ref()).max_by_key(Result::is_ok)
        {
            return Err(anyhow!(why.clone()));
        }
        let mut names: Vec<&str> = Vec::new();
        for (name, _) in self.0.iter().flat_map(declared) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let bind = |scope: &Scope<'_>, name: &str| {
            let (_, variable) = declared(scope).find(|it| it.0 == name).context(UNREADABLE)?;
            scope.bind(&Value::of(variable), name, None)
        };
        Ok(names
            .into_iter()
            .map(|name| {
                (name.into(), merge(name, self.0.iter().map(|it| bind(it, name)).collect()))
            })
            .collect())
    }

    /// For each point that is described.
    pub fn signatures(&self) -> Vec<Vec<Declared>> {
        let signature = |scope: &Scope<'_>| {
            let types = scope.types.as_ref().ok().filter(|_| scope.declared.is_ok())?;
            Some(Vec::from_iter(declared(scope).map(|(name, it)| Declared {
                name: name.into(),
                type_name: types.name(it.type_id),
                is_readable: it.place.pieces.iter().any(|piece| {
                    types.size(it.type_id).is_ok_and(|size| Some(piece.bytes.start) < size)
                }),
            })))
        };
        self.0.iter().filter_map(signature).collect()
    }
}

impl ProbeFinder {
    pub fn with_scopes<T>(
        &mut self,
        subject: Subject<'_>,
        take: impl FnOnce(&Scopes<'_>) -> T,
    ) -> Result<T> {
        Ok(match subject {
            Subject::Probe(probe) if let Some(path) = probe.path() => {
                let binary = self.binary(path)?;
                take(&Scopes(
                    probe.points.iter().map(|point| Scope::of_user(binary, probe, point)).collect(),
                ))
            }
            Subject::Probe(probe) => {
                let types = self.kernel.types(Some(&probe.function));
                take(&Scopes(
                    probe.points.iter().map(|_| Scope::of_kernel(&types, probe)).collect(),
                ))
            }
            Subject::Tracepoint(format, enter) => {
                take(&Scopes(vec![Scope::of_tracepoint(&self.kernel.types(None), format, enter)]))
            }
        })
    }
}
