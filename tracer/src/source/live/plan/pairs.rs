//! Which pairs the programs join themselves.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{OpenRecords, TracePlan, tag};
use crate::model::record::Header;
use crate::model::span::Side;
use crate::query::EventRule;
use crate::query::capture::{CapturePlan, Then};
use crate::query::filter::{Test, Text};
use crate::query::pair::{BoundPair, Pair};
use crate::source::live::bpf::abi::MAX_PAIRS;
use crate::source::live::groups;
use crate::source::live::request::Request;
use crate::source::live::route::Route;

pub(super) struct KernelPair {
    /// Its place among those, and among the selection's pairs.
    map: usize,
    number: usize,
    bound: BoundPair,
    /// The place of its span's event.
    span: usize,
}

impl TracePlan {
    /// Notes which ends are needed from every task, and gives the header an event for each pair that
    /// the programs can join.
    pub(super) fn add_pairs(&mut self, request: &Request) -> Result<Vec<KernelPair>> {
        let (selection, mut pairs) = (&request.selection, Vec::new());
        if selection.pairs.is_empty() {
            return Ok(pairs);
        }
        let joined = self.joined_header(request)?;
        let rules = EventRule::for_each(selection, &joined)?;
        for (number, pair) in selection.pairs.iter().enumerate() {
            let bound = pair.bind(&joined)?;
            let is_scheduler =
                self.events.get(bound.events[1]).is_some_and(|it| it.route == Route::Scheduler);
            if pair.ends_anywhere(&bound, selection) && !is_scheduler {
                let suffixes = [Side::End, Side::Both].map(|side| side.name("", number));
                let ends = self
                    .events
                    .iter_mut()
                    .filter(|it| suffixes.iter().any(|end| it.event.name.ends_with(end)));
                ends.for_each(|end| end.any_task = true);
            }
            let has_room = pairs.len() < MAX_PAIRS && !groups::kernel_adds_chains(request);
            if !(is_scheduler || has_room && self.can_join(pair, &bound, &joined, &rules)) {
                continue;
            }
            let (bound, span) = (pair.bind(&self.header)?, self.header.events.len());
            let start = bound.events[usize::from(is_scheduler)];
            let like = Arc::clone(&self.events[start].event);
            self.add_made(pair.event_of(&bound.layout, span, &like), start, None);
            if selection.unfinished.is_some() {
                let layout = bound.layout.unfinished()?;
                let unfinished = pair.event_of(&layout, span + 1, &like);
                let event = if is_scheduler { span } else { start };
                self.add_made(
                    unfinished,
                    start,
                    Some(OpenRecords { event, are_starts: !is_scheduler, layout }),
                );
            }
            pairs.push(KernelPair { map: pairs.len(), number, bound, span });
        }
        Ok(pairs)
    }

    fn can_join(
        &self,
        pair: &Pair,
        bound: &BoundPair,
        joined: &Header,
        rules: &[EventRule],
    ) -> bool {
        let plan = |at: usize| {
            let planned = self.events.get(at).filter(|it| it.route.is_relayed())?;
            Some(CapturePlan { test: rules[at].test(), ..planned.captures.first()?.clone() })
        };
        // The end's task may be another, whose name says nothing of the span.
        let is_of_name = |test: &Test| matches!(test, Test::Text { subject: Text::Comm, .. });
        let rule =
            joined.events.iter().find(|event| event.name == pair.name).map(|it| &rules[it.index]);
        let can_judge = rule.is_some_and(|rule| match rule {
            EventRule::Filter(program) => !program.tests().any(is_of_name),
            rule => *rule == EventRule::Keep,
        });
        let [Some(start), Some(end)] = bound.events.map(plan) else { return false };
        can_judge
            && bound.events[0] != bound.events[1]
            && CapturePlan::can_join([&start, &end], bound)
    }

    /// Gives its start and its end their plans.
    pub(super) fn join_in_kernel(
        &mut self,
        pair: KernelPair,
        rules: &[EventRule],
        request: &Request,
    ) -> Result<()> {
        let KernelPair { map, number, bound, span } = pair;
        let (selection, [start, end]) = (&request.selection, bound.events);
        let pair = &selection.pairs[number];
        for planned in
            self.events.iter_mut().filter(|it| pair.sides().any(|side| *side == it.event.name))
        {
            planned.is_half = false;
            planned.captures.iter_mut().for_each(|capture| capture.keep_only(&[]));
            planned.captures.retain(|_| planned.route != Route::Scheduler);
        }
        if self.events[end].route == Route::Scheduler {
            let mut close = CapturePlan::of_run_queue(&bound.layout);
            close.test = rules[span].test();
            close.then = if rules[span] == EventRule::Drop { Then::Discard } else { Then::Send };
            self.events[end].captures.push(close);
            return Ok(());
        }
        let max_open = (pair.max_open(selection), selection.max_open_spans.is_some());
        let tag = tag(&self.header.events[span]);
        let plans =
            CapturePlan::of_pair(&self.events[start].captures[0], &bound, map, max_open, tag);
        let [keep, mut finish] = plans.context("the keys of a pair are no numbers")?;
        if let Then::Finish(finishing) = &mut finish {
            (finishing.span.test, finishing.span.any_task) =
                (rules[span].test(), self.events[end].any_task);
        }
        (self.events[start].captures[0].then, self.events[end].captures[0].then) = (keep, finish);
        Ok(())
    }

    /// Has each pair's start take only the frames that its span needs.
    pub(super) fn share_frames(&mut self) {
        let finishing = self.events.iter().flat_map(|it| &it.captures).filter_map(|capture| {
            match &capture.then {
                Then::Finish(finishing) => Some((finishing.kept.map, finishing.span.frames)),
                _ => None,
            }
        });
        for (map, frames) in finishing.collect::<Vec<_>>() {
            let starts = self.events.iter_mut().flat_map(|it| &mut it.captures);
            let is_own = |it: &&mut CapturePlan| matches!(&it.then, Then::Keep(keeping) if keeping.map == map);
            starts.filter(is_own).for_each(|start| start.edit(&|it| it.frames = frames));
        }
    }
}
