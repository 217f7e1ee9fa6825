//! What the terms between an event's slashes do to it.

use anyhow::{Result, bail};

use super::pmu::{Alias, Pmu, Term};
use super::{EventSpec, generic};
use crate::error::usage;
use crate::model::record::attr::{flag, kind};
use crate::sys::cpus;
use crate::text::nearest::did_you_mean;

/// The terms that every event takes, besides `config` to `config4`.
const COMMON: [&str; 6] = ["name", "period", "freq", "max-stack", "cpu", "metric-id"];

/// perf has these, for things that are set here for all events at once, or not at all.
const REFUSED: [&str; 13] = [
    "call-graph",
    "stack-size",
    "time",
    "inherit",
    "no-inherit",
    "overwrite",
    "no-overwrite",
    "branch_type",
    "nr",
    "percore",
    "aux-output",
    "aux-action",
    "aux-sample-size",
];

/// Says whether the term is one that every event takes.
fn apply_common(term: &Term<'_>, spec: &mut EventSpec) -> Result<bool> {
    let attr = &mut spec.attr;
    match term.name {
        "name" => {
            spec.name = term.text()?.into();
            spec.family = spec.family.take().map(|_| spec.name.clone());
        }
        "period" | "freq" => {
            attr.sample_period = term.number()?;
            attr.set(flag::FREQ, term.name == "freq");
            if term.value.is_none() || !(1..=i64::MAX as u64).contains(&attr.sample_period) {
                return Err(usage(format!("the term '{}' needs a number above 0", term.name)));
            }
        }
        "max-stack" => attr.sample_max_stack = term.number()?.try_into().unwrap_or(u16::MAX),
        "cpu" => {
            let mut chosen = cpus::parse_list(term.text()?).map_err(usage)?;
            chosen.retain(|cpu| spec.cpus.as_ref().is_none_or(|own| own.contains(cpu)));
            spec.cpus = Some(chosen);
        }
        "metric-id" => {}
        name => match crate::event::pmu::config_word(attr, name) {
            Some(word) => *word = term.number()?,
            None => return Ok(false),
        },
    }
    Ok(true)
}

fn unknown(term: &Term<'_>, pmu: Option<&Pmu>) -> anyhow::Error {
    let name = term.name;
    if REFUSED.contains(&name) {
        return usage(format!("the term '{name}' is not supported"));
    }
    let Some(pmu) = pmu else {
        return usage(format!("there is no term '{name}'; it takes {}", COMMON.join(", ")));
    };
    let own: Vec<_> = pmu.formats().keys().map(String::as_str).collect();
    let aliases = pmu.aliases().iter().map(|alias| alias.name.as_str());
    let mut hint = did_you_mean(name, aliases.chain(own.iter().copied()).chain(COMMON));
    if hint.is_empty() {
        hint = format!("; its terms are {}", [&own[..], &COMMON].concat().join(", "));
    }
    anyhow::anyhow!("the PMU {} has no event or term '{name}'{hint}", pmu.name)
}

/// Applies the terms of an event that is not a PMU's.
pub fn apply(terms: &[Term<'_>], spec: &mut EventSpec) -> Result<()> {
    for term in terms {
        if !apply_common(term, spec)? {
            return Err(unknown(term, None));
        }
    }
    Ok(())
}

fn apply_alias(alias: &Alias, given: &[Term<'_>], pmu: &Pmu, spec: &mut EventSpec) -> Result<()> {
    for term in Term::list(&alias.terms)? {
        if term.value == Some("?") {
            if !given.iter().any(|given| given.name == term.name) {
                bail!("{} needs a value for the term '{}'", alias.name, term.name);
            }
        } else if !pmu.encode(&term, &mut spec.attr)? && !apply_common(&term, spec)? {
            bail!(
                "{} needs the term '{}', which the PMU {} lacks",
                alias.name,
                term.name,
                pmu.name
            );
        }
    }
    spec.measure = alias.measure.clone();
    Ok(())
}

/// Makes `spec` an event of this PMU. Its events are applied first, so that terms override them.
pub fn apply_on_pmu(
    terms: &[Term<'_>],
    pmu: &Pmu,
    hybrid: bool,
    spec: &mut EventSpec,
) -> Result<()> {
    spec.attr.kind = pmu.kind;
    spec.pmu = Some(pmu.name.clone());
    spec.cpus = pmu.cpus.clone();
    let mut rest = Vec::new();
    for term in terms {
        let word = term.word().filter(|word| !pmu.formats().contains_key(*word));
        let on_cores =
            |attr: &crate::model::record::Attr| attr.kind != kind::SOFTWARE && pmu.is_core;
        if let Some(alias) = word.and_then(|word| pmu.alias(word)) {
            apply_alias(alias, terms, pmu, spec)?;
        } else if let Some(config) = word.and_then(generic::raw_config) {
            spec.attr.config = config;
        } else if let Some(attr) = word.and_then(generic::find).filter(on_cores) {
            let pmu_type = if hybrid { u64::from(pmu.kind) << generic::PMU_TYPE_SHIFT } else { 0 };
            (spec.attr.kind, spec.attr.config) = (attr.kind, attr.config | pmu_type);
        } else if let Some(attr) = word.and_then(generic::find).filter(|it| it.kind == pmu.kind) {
            spec.attr.config = attr.config;
        } else {
            rest.push(term);
        }
    }
    for term in rest {
        if !pmu.encode(term, &mut spec.attr)? && !apply_common(term, spec)? {
            return Err(unknown(term, Some(pmu)));
        }
    }
    Ok(())
}
