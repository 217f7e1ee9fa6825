//! Follows a function's control flow, through its tail calls, to every instruction that ends it.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Site;
use crate::binary::flow::{CodeFlow, Instruction, Pointer};
use crate::binary::probed::ProbedBinary;

/// The most stretches of code that one function's tail calls may lead through.
const MAX_PARTS: usize = 32;
/// The most instructions in Go's check for room on the stack, and in its call for more.
const STACK_CHECK: usize = 6;
const STACK_GROWTH: usize = 64;

/// A function, or the cold part of one.
struct CodePart<'a> {
    extent: Range<u64>,
    code: &'a [u8],
    /// It runs only as part of the probed function.
    is_own: bool,
    /// It can also be called.
    is_function: bool,
    /// A `switch`, an exception or Go's `recover` can lead to code that no direct jump does.
    has_hidden_entries: bool,
}

struct Walk<'a> {
    binary: &'a ProbedBinary,
    parts: Vec<CodePart<'a>>,
    /// With the index of its part.
    seen: BTreeMap<u64, (Instruction, usize)>,
    pending: Vec<(u64, usize)>,
    /// Each jump's address and target, with the index of the target's part.
    jumps: Vec<(u64, u64, usize)>,
}

/// The sites by address. An error says why they cannot all be known.
pub fn sites(binary: &ProbedBinary, entry: u64) -> Result<BTreeMap<u64, Site>> {
    let extent = binary.extent(entry).context("nothing in the file says where it ends")?;
    let mut walk = Walk {
        binary,
        parts: Vec::new(),
        seen: BTreeMap::new(),
        pending: vec![(entry, 0)],
        jumps: Vec::new(),
    };
    walk.add_part(extent, true, true)?;
    // Where the search for unreached code goes on, in each part.
    let mut searched = Vec::new();
    loop {
        if let Some((address, part)) = walk.pending.pop() {
            walk.run(address, part, false)?;
        } else if let Some((address, part)) = walk.next_gap(&mut searched)? {
            walk.run(address, part, true)?;
        } else {
            return walk.into_sites();
        }
    }
}

/// The first instruction after a Go function's check for room on the stack. The check runs again
/// once the stack has grown, or the goroutine was preempted there.
pub fn after_stack_check(binary: &ProbedBinary, entry: u64) -> Option<u64> {
    let end = binary.extent(entry)?.end;
    let from = |address| Some((binary.decode)(binary.bytes(&(address..end))?, address));
    let grows = |target| {
        let run = from(target).into_iter().flatten().take(STACK_GROWTH);
        run.map(|it| it.flow)
            .filter(|flow| *flow != CodeFlow::Next)
            .take(2)
            .eq([CodeFlow::Call, CodeFlow::Jump(entry)])
    };
    let check = from(entry)?.take(STACK_CHECK);
    let check = check.take_while(|it| matches!(it.flow, CodeFlow::Next | CodeFlow::Branch(_)));
    check.filter(|it| matches!(it.flow, CodeFlow::Branch(to) if grows(to))).last().map(|it| it.end)
}

impl<'a> Walk<'a> {
    fn add_part(&mut self, extent: Range<u64>, is_own: bool, is_function: bool) -> Result<usize> {
        ensure!(self.parts.len() < MAX_PARTS, "its tail calls lead through too many functions");
        let binary = self.binary;
        let code = binary.bytes(&extent).context("its code is not all in the file")?;
        let has_hidden_entries =
            binary.has_landing_pads(extent.start) || binary.is_go(extent.start);
        self.parts.push(CodePart { extent, code, is_own, is_function, has_hidden_entries });
        Ok(self.parts.len() - 1)
    }

    fn part_at(&self, address: u64) -> Option<usize> {
        self.parts.iter().position(|part| part.extent.contains(&address))
    }

    /// Decodes until the flow leaves the straight line. In a gap, code is only presumed, so it must
    /// fit exactly between what is known.
    fn run(&mut self, start: u64, part: usize, in_gap: bool) -> Result<()> {
        let CodePart { extent, code, .. } = &self.parts[part];
        let code: &'a [u8] = &code[(start - extent.start) as usize..];
        let mut may_end = in_gap;
        for mut it in (self.binary.decode)(code, start) {
            let at = it.address;
            if self.seen.contains_key(&at) {
                return Ok(());
            }
            let overlaps = in_gap && self.seen.range(at..it.end).next().is_some();
            ensure!(
                !overlaps && it.flow != CodeFlow::Unknown,
                "its code at {at:#x} is not understood"
            );
            it.flow = self.simplify(it.flow, part);
            self.seen.insert(at, (it, part));
            match it.flow {
                CodeFlow::Next => {}
                // The function that it calls may never return.
                CodeFlow::Call => may_end = true,
                CodeFlow::Branch(target) => self.jump(at, part, target)?,
                CodeFlow::Jump(target) => return self.jump(at, part, target),
                CodeFlow::Indirect(pointer) => return self.switch(at, part, pointer),
                CodeFlow::Return | CodeFlow::Trap | CodeFlow::Unknown => return Ok(()),
            }
        }
        ensure!(may_end, "its code runs on past its end");
        Ok(())
    }

    /// A jump through a fixed slot is direct, and one to a return thunk is as good as a return.
    fn simplify(&self, flow: CodeFlow, part: usize) -> CodeFlow {
        let binary = self.binary;
        let returns = |target: u64| {
            let code = binary.bytes(&(target..binary.extent(target)?.end))?;
            Some((binary.decode)(code, target).next()?.flow == CodeFlow::Return)
        };
        match flow {
            CodeFlow::Indirect(Pointer::Slot(slot)) => {
                binary.fixed_slot(slot).map_or(flow, CodeFlow::Jump)
            }
            CodeFlow::Jump(target) if !self.parts[part].extent.contains(&target) => {
                if returns(target) == Some(true) { CodeFlow::Return } else { flow }
            }
            _ => flow,
        }
    }

    fn jump(&mut self, at: u64, from: usize, target: u64) -> Result<()> {
        let binary = self.binary;
        let mut to = from;
        if !self.parts[from].extent.contains(&target) {
            ensure!(!binary.is_plt(target), "it has a tail call through the PLT at {at:#x}");
            // A tail call leaves no frame behind.
            let is_cold = binary.is_cold(target);
            let continues = is_cold || binary.has_frame(at);
            to = match self.part_at(target) {
                Some(known) => known,
                None => {
                    let is_shared = continues && !is_cold && binary.name(target).is_some();
                    let extent = binary.extent(target).filter(|_| !is_shared);
                    let extent =
                        extent.with_context(|| format!("it jumps into other code at {at:#x}"))?;
                    self.add_part(extent, false, !continues)?
                }
            };
            if continues && self.parts[from].is_own {
                self.parts[to].is_own = true;
            }
        }
        self.jumps.push((at, target, to));
        self.pending.push((target, to));
        Ok(())
    }

    /// An indirect jump either stays in its function, or is a tail call to who knows where.
    fn switch(&mut self, at: u64, part: usize, pointer: Pointer) -> Result<()> {
        let binary = self.binary;
        let is_case = |target: u64| {
            let Range { start, end } = self.parts[part].extent;
            start < target && target < end || binary.is_cold(target)
        };
        let stays = match pointer {
            Pointer::Sum => true,
            Pointer::Slot(_) | Pointer::AfterEpilogue => false,
            Pointer::Table(Some(table)) if binary.word(table).is_some_and(is_case) => true,
            Pointer::Table(_) if binary.is_go(at) => true,
            Pointer::Table(_) | Pointer::Other => binary.has_frame(at),
        };
        ensure!(stays, "it has an indirect tail call at {at:#x}");
        self.parts[part].has_hidden_entries = true;
        if let Some(cold) = binary.cold_part(at) {
            let is_own = self.parts[part].is_own;
            let cold = match self.part_at(cold.start) {
                Some(known) => known,
                None => self.add_part(cold, is_own, false)?,
            };
            self.parts[cold].has_hidden_entries = true;
        }
        Ok(())
    }

    /// The next code that only a hidden entry can lead to. Compilers keep data out of functions,
    /// but for the constants that Go puts last on arm64. Other code that has any is given up on.
    fn next_gap(&self, searched: &mut Vec<u64>) -> Result<Option<(u64, usize)>> {
        searched.extend(self.parts[searched.len()..].iter().map(|part| part.extent.start));
        for (index, (part, at)) in self.parts.iter().zip(searched).enumerate() {
            if !part.has_hidden_entries {
                continue;
            }
            while let Some((it, _)) = self.seen.get(at) {
                *at = it.end;
            }
            let start = *at;
            if start >= part.extent.end {
                continue;
            }
            let next = self.seen.range(start..part.extent.end).next();
            let gap = start..next.map_or(part.extent.end, |(address, _)| *address);
            let data = self.seen.values().filter_map(|(it, _)| it.data);
            match (data.filter(|data| gap.contains(data)).min(), self.binary.is_go(start)) {
                (Some(data), true) if data == start => *at = part.extent.end,
                (Some(data), false) => bail!("it may have data among its code at {data:#x}"),
                _ => {
                    // What is too short for an instruction is not tried again.
                    let code = &part.code[(start - part.extent.start) as usize..];
                    if (self.binary.decode)(code, start).next().is_some() {
                        return Ok(Some((start, index)));
                    }
                }
            }
        }
        Ok(None)
    }

    fn into_sites(self) -> Result<BTreeMap<u64, Site>> {
        let is_own = |address: &u64| self.parts[self.seen[address].1].is_own;
        let returns = self.seen.iter().filter(|(_, (it, _))| it.flow == CodeFlow::Return);
        let returns: Vec<u64> = returns.map(|(address, _)| *address).collect();
        let has_tail_calls = !returns.iter().all(is_own);
        let mut sites: BTreeMap<u64, Site> = BTreeMap::new();
        for address in returns {
            let site = sites.entry(address).or_default();
            (site.returns, site.closes) = (is_own(&address), has_tail_calls);
        }
        for &(at, target, to) in self.jumps.iter().filter(|_| has_tail_calls) {
            let to = &self.parts[to];
            let is_call = to.is_function && target == to.extent.start;
            if to.is_own {
                continue;
            }
            if is_own(&at) {
                sites.entry(at).or_default().opens = true;
            } else if is_call {
                sites.entry(at).or_default().passes = true;
            }
            if is_call {
                sites.entry(target).or_default().arrives = true;
            }
        }
        for &address in sites.keys() {
            // A breakpoint there would change the instruction that it is inside.
            let mut before = self.seen.range(..address).rev().take(15);
            let is_inside = before.any(|(_, (it, _))| it.end > address);
            ensure!(!is_inside, "its code at {address:#x} is not understood");
        }
        Ok(sites)
    }
}
