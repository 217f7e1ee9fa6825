//! The functions of a program or a library.

use anyhow::{Result, ensure};

use super::{Probe, ProbePoint, ProbeSite, is_glob};
use crate::binary::functions::{Function, offset_of};
use crate::binary::probed::{Implementations, ProbedBinary};
use crate::binary::returns::{self, Analysis, Returns};
use crate::event::pmu::number;

pub struct Search<'a> {
    pub binary: &'a ProbedBinary,
    pub on_return: bool,
    pub processes: &'a [u32],
    pub notes: &'a mut Vec<String>,
}

impl Search<'_> {
    fn point(&self, address: u64) -> Result<ProbePoint> {
        let (binary, symbols) = (self.binary, self.binary.symbols_at(address));
        offset_of(&binary.file, address)?;
        if !self.on_return && symbols.is_empty() {
            returns::check_start(binary, address)?;
        }
        let Analysis { entry, returns } = returns::analyse(binary, address, self.on_return)?;
        if !matches!(returns, Some(Returns::At(_))) {
            returns::check_kind(binary, entry)?;
        }
        let is_entry = symbols.iter().any(|it| it.name != "_start" && !it.name.contains(".cold"));
        let hides_caller = returns.as_ref().map_or(is_entry, |it| matches!(it, Returns::At(_)));
        let offset = offset_of(&binary.file, entry)?;
        Ok(ProbePoint {
            address,
            probed: entry,
            offset,
            is_entry,
            returns,
            hides_caller,
            ..ProbePoint::default()
        })
    }

    fn points(&mut self, function: &Function) -> Result<Vec<ProbePoint>> {
        if !function.is_indirect {
            return Ok(vec![self.point(function.address)?]);
        }
        let Implementations { addresses, are_chosen } =
            self.binary.implementations(function.address, self.processes)?;
        let mut points = Vec::new();
        for address in addresses {
            match self.point(address) {
                // A stripped library has no symbol for it.
                Ok(point) => points.push(ProbePoint {
                    is_entry: true,
                    hides_caller: point.hides_caller || !self.on_return,
                    ..point
                }),
                Err(why) if are_chosen => {
                    return Err(why.context("it is an indirect function (IFUNC)"));
                }
                Err(why) => self.notes.push(format!(
                    "the calls of {} are missed if it chooses one of its implementations: {why}",
                    function.name
                )),
            }
        }
        ensure!(
            !points.is_empty(),
            "none of the implementations of this indirect function (IFUNC) can be probed"
        );
        Ok(points)
    }

    fn probe(&self, name: &str, mut points: Vec<ProbePoint>) -> Probe {
        points.sort_by_key(|point| point.address);
        points.dedup_by_key(|point| point.address);
        let is_go = points.iter().all(|point| self.binary.is_go(point.address));
        let site = ProbeSite::User(self.binary.path.clone());
        Probe {
            function: name.into(),
            site,
            on_return: self.on_return,
            is_static: false,
            is_go,
            points,
        }
    }

    fn named(&mut self, name: &str) -> Result<Probe> {
        let points = self.binary.named(name).into_iter().map(|function| self.points(function));
        let points = points.collect::<Result<Vec<_>>>()?.concat();
        Ok(self.probe(name, points))
    }

    /// By a name, by the address that `nm` shows, or by a glob.
    pub fn find(mut self, wanted: &str) -> Result<Vec<Probe>> {
        if let Some(address) = number(wanted) {
            return Ok(vec![self.probe(wanted, vec![self.point(address)?])]);
        }
        // Go's and C++'s names have the letters of globs too.
        let exact = self.named(wanted)?;
        if !exact.points.is_empty() {
            return Ok(vec![exact]);
        }
        let (mut probes, mut refused) = (Vec::new(), Vec::new());
        for name in if is_glob(wanted) { self.binary.matching(wanted) } else { Vec::new() } {
            match self.named(&name) {
                Ok(probe) => probes.push(probe),
                Err(why) => refused.push(why.context(name)),
            }
        }
        match (refused.len(), refused.into_iter().next()) {
            (_, None) if probes.is_empty() => return self.binary.refuse_name(wanted),
            (_, Some(why)) if probes.is_empty() => return Err(why),
            (count, Some(why)) => self.notes.push(format!(
                "{wanted} leaves out {count} that cannot be probed, such as {why:#}"
            )),
            (_, None) => {}
        }
        Ok(probes)
    }
}
