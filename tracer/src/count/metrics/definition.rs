//! The metrics that there are: the built-in ones and the vendor's.

use anyhow::{Context, Result, bail};

use super::expression::Expression;
use crate::error::usage;
use crate::event::Catalog;
use crate::event::pmu::vendor::{VendorEntry, split_scale_unit};
use crate::text::glob::Glob;
use crate::text::nearest::did_you_mean;

/// A metric as pmu-events describes it.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub name: String,
    pub groups: Vec<String>,
    /// The kind of core that it is for, on a machine with several.
    pub pmu: Option<String>,
    pub expression: String,
    /// Says whether the value deserves a look.
    pub threshold: Option<String>,
    /// A factor and a unit, as in `100%`.
    pub scale_unit: Option<String>,
    /// Says when its events must not be grouped.
    pub constraint: Option<String>,
    pub compat: Option<String>,
    pub description: Option<String>,
    pub long_description: Option<String>,
}

impl Definition {
    fn from_entry(pmu: Option<String>, entry: &VendorEntry) -> Self {
        let groups = entry.get("MetricGroup").unwrap_or_default();
        let groups = groups.split(';').map(str::trim).filter(|group| !group.is_empty());
        Self {
            name: entry.get("MetricName").unwrap_or_default(),
            groups: groups.map(Into::into).collect(),
            pmu,
            expression: entry.get("MetricExpr").unwrap_or_default(),
            threshold: entry.get("MetricThreshold"),
            scale_unit: entry.get("ScaleUnit"),
            constraint: entry.get("MetricConstraint"),
            compat: entry.get("Compat"),
            description: entry.get("BriefDescription"),
            long_description: entry.get("PublicDescription"),
        }
    }

    /// Its name and those of its groups.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.groups)
    }

    /// What the expression's value is multiplied by, and the unit of the product.
    pub fn scale_and_unit(&self) -> (f64, &str) {
        let text = self.scale_unit.as_deref().unwrap_or_default();
        split_scale_unit(text).unwrap_or((1.0, text))
    }

    pub(super) fn parse(&self) -> Result<Expression> {
        Expression::parse(&self.expression).with_context(|| format!("bad metric {}", self.name))
    }

    pub(super) fn parse_threshold(&self) -> Result<Option<Expression>> {
        let parsed = self.threshold.as_deref().map(Expression::parse).transpose();
        parsed.with_context(|| format!("bad threshold of the metric {}", self.name))
    }

    /// Fails if its expression or its threshold is not in the language.
    pub fn check_syntax(&self) -> Result<()> {
        self.parse().and_then(|_| self.parse_threshold()).map(drop)
    }
}

fn built_in() -> Vec<Definition> {
    let entries: Vec<VendorEntry> =
        serde_json::from_str(include_str!("built-in.json")).expect("a test reads this file");
    entries.iter().map(|entry| Definition::from_entry(None, entry)).collect()
}

/// Every metric of a machine.
#[derive(Debug)]
pub struct Metrics {
    all: Vec<Definition>,
    /// Why the vendor's are not among them.
    note: Option<String>,
}

impl Metrics {
    /// A vendor's metric replaces the built-in one of that name.
    pub fn of(catalog: &Catalog) -> Result<Self> {
        let vendor = &catalog.pmus()?.vendor;
        let vendors =
            vendor.metrics.iter().map(|(pmu, it)| Definition::from_entry(pmu.clone(), it));
        let vendors: Vec<_> = vendors.collect();
        let mut all = built_in();
        all.retain(|own| !vendors.iter().any(|it| it.name.eq_ignore_ascii_case(&own.name)));
        all.extend(vendors);
        Ok(Self { all, note: vendor.note.clone() })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Definition> {
        self.all.iter()
    }

    /// The metric that a name means in an expression for this kind of core.
    pub(super) fn referred_to(&self, name: &str, pmu: Option<&str>) -> Option<&Definition> {
        let named = self.iter().filter(|metric| metric.name.eq_ignore_ascii_case(name));
        let fitting =
            named.filter(|it| pmu.is_none() || it.pmu.is_none() || it.pmu.as_deref() == pmu);
        fitting.min_by_key(|metric| metric.pmu.as_deref() != pmu)
    }

    /// The metrics that a list of names, groups and globs means, each once. Case does not matter,
    /// and `all` means every one. With `pmu`, those for other kinds of core are left out.
    pub(super) fn select(&self, list: &str, pmu: Option<&str>) -> Result<Vec<&Definition>> {
        let fits = |it: &&Definition| pmu.is_none() || it.pmu.is_none() || it.pmu.as_deref() == pmu;
        let mut chosen: Vec<&Definition> = Vec::new();
        let bad = |why| usage(format!("bad list of metrics '{list}': {why}"));
        for wanted in crate::text::list::words(list).map_err(bad)? {
            let pattern = if wanted == "all" { "*".into() } else { wanted.to_lowercase() };
            let glob = Glob::new(pattern.as_bytes());
            let is_meant = |metric: &&Definition| {
                metric.names().any(|name| glob.matches(name.to_lowercase().as_bytes()))
            };
            let mut found: Vec<_> = self.iter().filter(fits).filter(is_meant).collect();
            if found.is_empty() {
                let note = self.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
                let mut hint =
                    did_you_mean(wanted, self.iter().filter(fits).flat_map(Definition::names));
                if hint.is_empty() {
                    hint = "; `ptrace-live list metric` shows the metrics".into();
                }
                bail!("there is no metric or metric group '{wanted}'{note}{hint}");
            }
            found.retain(|metric| !chosen.iter().any(|known| std::ptr::eq(*known, *metric)));
            chosen.extend(found);
        }
        Ok(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_metrics_parse() {
        let metrics = built_in();
        assert!(metrics.iter().any(|metric| metric.name == "CPUs_utilized"));
        metrics.iter().for_each(|metric| metric.check_syntax().unwrap());
    }
}
