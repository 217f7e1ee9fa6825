//! A header with a span event for each enter whose exit is there too.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::model::record::attr::{flag, sample};
use crate::model::record::{Event, Header};
use crate::model::span::{Kind, Layout, Names, Rule, Side};
use crate::model::tracepoint::{Field, Format};
use crate::query::Selection;
use crate::stream::Batch;

/// One of the two events of a span.
pub(super) struct Half {
    pub is_enter: bool,
    /// The indexes of the span's event, and of its enter's.
    pub span: usize,
    pub enter: usize,
    pub rule: &'static Rule,
    pub key: Option<Field>,
    /// In a Go function, whose calls belong to goroutines and not to threads.
    pub goroutine: Option<Field>,
    pub layout: Arc<Layout>,
    /// The `ret` of a system call's exit.
    pub result: Option<Field>,
    /// For such an exit, the span of the calls that seccomp refused, once there was one.
    pub refused: Option<(usize, Layout)>,
}

/// What becomes of one of the source's events.
pub(super) struct PairRoute {
    /// Its index in the new header.
    pub index: usize,
    pub half: Option<Half>,
}

#[derive(Default)]
pub(super) struct Pairs {
    pub header: Arc<Header>,
    /// One for each of the source's events.
    pub routes: Vec<PairRoute>,
    /// Whether halves are passed on besides their spans. If so, they need not be fit to be joined.
    pub keeps_halves: bool,
    /// Which spans to make; without it, all.
    pub selection: Option<Selection>,
    /// The event and the layout of each span's unfinished form, and its enter's event; by span.
    pub unfinished: FxHashMap<usize, (usize, Layout, usize)>,
    /// Whether an exec is among the spans.
    pub has_exec: bool,
}

impl Pairs {
    /// Takes in a header of the source's, which has at least the events of the one before.
    pub(super) fn extend(&mut self, source: &Header) -> Result<()> {
        let mut events = self.header.events.clone();
        for (at, event) in source.events.iter().enumerate() {
            if at == self.routes.len() {
                self.routes.push(PairRoute { index: events.len(), half: None });
                events.push(Arc::clone(event));
            }
            let index = self.routes[at].index;
            let mut event = Arc::clone(event);
            if index != at {
                let moved = Arc::make_mut(&mut event);
                moved.index = index;
                moved.leader = moved.leader.and_then(|at| Some(self.routes.get(at)?.index));
            }
            events[index] = event;
        }
        let names: Vec<_> = source.events.iter().map(|event| Names::of_half(&event.name)).collect();
        // Halves with the same modifiers belong together first.
        let outcome = [true, false].into_iter().try_for_each(|same_modifiers| {
            (0..names.len()).try_for_each(|enter| {
                let paired = self.pair(source, &names, enter, same_modifiers, &mut events);
                if self.keeps_halves { Ok(()) } else { paired }
            })
        });
        self.header = Arc::new(Header { events, ..source.clone() });
        outcome
    }

    /// Gives an exit of the source's a second span, for calls whose arguments are not known. Few
    /// traces have one, so it joins the header only when it is needed.
    pub(super) fn add_refused(&mut self, exit: usize) -> Option<()> {
        let PairRoute { index, half } = &mut self.routes[exit];
        let refused = &mut half.as_mut()?.refused;
        let place = self.header.events.len();
        if refused.is_none() && place < Batch::MAX_EVENTS {
            let exit = Arc::clone(&self.header.events[*index]);
            let format = exit.format.as_deref()?;
            let layout = Layout::new(&exit.name, format, format).ok()?;
            Arc::make_mut(&mut self.header).events.push(Arc::new(layout.event(place, &exit)));
            *refused = Some((place, layout));
        }
        Some(())
    }

    fn pair(
        &mut self,
        source: &Header,
        names: &[Option<Names>],
        enter: usize,
        same_modifiers: bool,
        events: &mut Vec<Arc<Event>>,
    ) -> Result<()> {
        let free = |at: usize| {
            let format = source.events[at].format.as_deref();
            Some((names[at].as_ref()?, format.filter(|_| self.routes[at].half.is_none())?))
        };
        let first = &source.events[enter];
        let Some((own, format)) = free(enter).filter(|(own, _)| own.enter == first.name) else {
            return Ok(());
        };
        let exit = (0..names.len()).find_map(|at| {
            let (other, format) = free(at)?;
            let fits = other.stem == own.stem
                && other.rule == own.rule
                && other.exit == source.events[at].name
                && (!same_modifiers || other.exit == own.exit);
            fits.then_some((at, format))
        });
        let Some((exit, exit_format)) = exit else { return Ok(()) };
        // A recording of spans still lists their halves.
        let is_wanted = self.selection.as_ref().is_none_or(|selection| selection.joins(own));
        if !is_wanted || source.events.iter().any(|event| event.name == own.span) {
            return Ok(());
        }
        check(first)?;
        check(&source.events[exit])?;
        ensure!(events.len() + 1 < Batch::MAX_EVENTS, "--spans: there are too many events");
        let layout = Arc::new(Layout::new(&first.name, format, exit_format)?);
        let (span, rule) = (events.len(), own.rule);
        self.has_exec |=
            rule.kind == Kind::Syscall && (format.syscall().is_none() || format.is_exec());
        events.push(Arc::new(layout.event(span, first)));
        let key = rule.key(format, exit_format);
        let enter_index = self.routes[enter].index;
        if self.selection.as_ref().is_some_and(|it| it.unfinished.is_some())
            && Side::of(&own.span).is_none()
        {
            let (place, open) = (events.len(), layout.unfinished()?);
            events.push(Arc::new(open.event(place, first)));
            self.unfinished.insert(span, (place, open, enter_index));
        }
        let half = |is_enter, format: &Format| Half {
            is_enter,
            span,
            enter: enter_index,
            rule,
            key: key.and_then(|key| format.field(key)).cloned(),
            goroutine: format.field("goroutine").filter(|_| rule.kind == Kind::Call).cloned(),
            layout: Arc::clone(&layout),
            result: format.field("ret").filter(|_| rule.kind == Kind::Syscall).cloned(),
            refused: None,
        };
        self.routes[enter].half = Some(half(true, format));
        self.routes[exit].half = Some(half(false, exit_format));
        Ok(())
    }
}

pub(super) fn check(half: &Event) -> Result<()> {
    let Event { name, attr, .. } = half;
    let needed = sample::TID | sample::TIME | sample::RAW;
    ensure!(
        attr.sample_type & needed == needed,
        "a span needs the thread, time and fields of each sample, and {name} was recorded without"
    );
    ensure!(
        !attr.has(flag::FREQ) && attr.sample_period <= 1,
        "a span needs every sample of {name}, which has a sampling period or frequency"
    );
    Ok(())
}
