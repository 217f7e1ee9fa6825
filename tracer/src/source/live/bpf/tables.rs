//! The selection and the plan, in the form that the programs read. Unsafe only to vouch that the
//! shared structs have no padding.
#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};

use super::abi::{self, Config, MAX_STRINGS, MAX_VALUES, Slot, Syscall, counter, next};
use super::features::Features;
use crate::model::span;
use crate::model::tracepoint::{Field, Format, Role, Shape};
use crate::query::filter::{Comparison, Next, Number, Program, Test, Text};
use crate::query::{EventRule, Selection, involving};
use crate::source::live::plan::{Planned, TracePlan};
use crate::source::live::request::Request;
use crate::source::live::route::Route;
use crate::sys::bpf::Plain;
use crate::text::glob::{Glob, Token};
use crate::tracee::Targets;

macro_rules! plain {
    ($($type:ty = $size:expr),*) => {$(
        const _: () = assert!(size_of::<$type>() == $size);
        // SAFETY: its size is the sum of its fields' sizes.
        unsafe impl Plain for $type {}
    )*};
}

plain! {
    Config = 17 * 4 + (23 + 18) * 4 + MAX_VALUES * (4 + 16) + abi::MAX_CPUS / 8 + abi::MAX_SYSCALLS * 8,
    abi::Plan = 4 + 12 * 2 + abi::MAX_SLOTS * 6,
    abi::Step = 8 + 4 * 4 + 3 * 2 + 2,
    abi::Token = 5 * 8
}

pub struct Tables {
    pub config: Config,
    pub plans: Vec<abi::Plan>,
    pub steps: Vec<abi::Step>,
    pub tokens: Vec<abi::Token>,
    /// Where each pattern's tokens start.
    patterns: Vec<(Glob, u32)>,
}

impl Tables {
    pub fn new(
        request: &Request,
        plan: &TracePlan,
        targets: &Targets,
        features: &Features,
    ) -> Result<Self> {
        let mut tables = Self {
            config: config(&request.selection, targets, features)?,
            plans: vec![abi::Plan::default(); plan.events.len()],
            steps: Vec::new(),
            tokens: Vec::new(),
            patterns: Vec::new(),
        };
        tables.config.counters_per_cpu = counter::FIRST_EVENT + plan.events.len() as u32;
        // The kernel adds a call graph to what is written to a ring, so each sample must go alone.
        tables.config.staged = u32::from(request.call_graph.is_none() && features.exchange);
        for planned in plan.wanted().filter(|planned| planned.route.is_relayed()) {
            let format =
                planned.event.format.as_deref().context("a relayed event has no format")?;
            let mut entry = layout(planned, format, request.buffers)?;
            entry.first_step = match &planned.rule {
                EventRule::Filter(program) if features.loops => tables.add_filter(program),
                _ => next::KEEP,
            };
            if let Route::Syscall(number) = planned.route {
                tables.add_syscall(planned, number, &entry)?;
            }
            tables.plans[planned.event.index] = entry;
        }
        tables.config.has_filters = u32::from(!tables.steps.is_empty());
        Ok(tables)
    }

    fn add_syscall(
        &mut self,
        planned: &Planned,
        number: Option<u16>,
        entry: &abi::Plan,
    ) -> Result<()> {
        let config = &mut self.config;
        let mut raw = Syscall {
            enter: config.raw_enter as u16,
            exit: config.raw_exit as u16,
            span: config.raw_span as u16,
            has_strings: 0,
        };
        let call = number.map_or(&mut raw, |number| &mut config.syscalls[usize::from(number)]);
        let place = if entry.duration != 0 {
            config.has_spans = 1;
            &mut call.span
        } else if entry.result != 0 {
            &mut call.exit
        } else {
            call.has_strings = entry.slots.iter().any(|slot| slot.base != 0).into();
            &mut call.enter
        };
        ensure!(
            *place == 0,
            "eBPF can relay a tracepoint only once, and {} repeats one",
            planned.event.name
        );
        *place = planned.event.index as u16 + 1;
        (config.raw_enter, config.raw_exit, config.raw_span) =
            (raw.enter.into(), raw.exit.into(), raw.span.into());
        Ok(())
    }

    /// Gives the index of its first step.
    fn add_filter(&mut self, program: &Program) -> u32 {
        let first = self.steps.len() as u32;
        let target = |to| match to {
            Next::Step(step) => first + u32::from(step),
            Next::Keep => next::KEEP,
            Next::Drop => next::DROP,
        };
        for step in &program.steps {
            let test = match &step.test {
                Test::Number { subject, comparison, value } => {
                    number_test(*subject, *comparison, *value)
                }
                Test::Text { subject, pattern } => self.text_test(subject, pattern),
            };
            self.steps.push(abi::Step {
                on_true: target(step.on_true),
                on_false: target(step.on_false),
                ..test
            });
        }
        if program.steps.is_empty() { next::KEEP } else { first }
    }

    fn text_test(&mut self, subject: &Text, pattern: &Glob) -> abi::Step {
        let known =
            self.patterns.iter().find(|(known, _)| known == pattern).map(|(_, first)| *first);
        let first_token = known.unwrap_or_else(|| {
            let first = self.tokens.len() as u32;
            self.patterns.push((pattern.clone(), first));
            self.tokens.extend(pattern.tokens().iter().map(|token| match *token {
                Token::Star => abi::Token { is_star: 1, ..Default::default() },
                Token::OneOf(set) => abi::Token { set, is_star: 0 },
            }));
            first
        });
        let (subject, offset, size) = match subject {
            Text::Comm => (abi::subject::COMM, 0, 0),
            Text::Field(Field { shape, offset, size, .. }) => {
                let subject = match shape {
                    Shape::Dynamic { relative: false } => abi::subject::DATA_LOC,
                    Shape::Dynamic { relative: true } => abi::subject::REL_LOC,
                    Shape::Array | Shape::Scalar => abi::subject::ARRAY,
                };
                (subject, *offset as u16, *size as u16)
            }
        };
        let end_token = first_token + pattern.tokens().len() as u32;
        abi::Step { subject, offset, size, first_token, end_token, ..Default::default() }
    }
}

fn number_test(subject: Number, comparison: Comparison, value: u64) -> abi::Step {
    let (subject, offset, size, signed) = match subject {
        Number::Field { offset, size, signed } => {
            (abi::subject::FIELD, offset, size.into(), signed.into())
        }
        Number::Cpu => (abi::subject::CPU, 0, 8, 1),
    };
    let comparison = match comparison {
        Comparison::Equal => abi::comparison::EQUAL,
        Comparison::Less => abi::comparison::LESS,
        Comparison::Greater => abi::comparison::GREATER,
        Comparison::SharesBits => abi::comparison::SHARES_BITS,
    };
    abi::Step { subject, offset, size, signed, comparison, value, ..Default::default() }
}

fn config(selection: &Selection, targets: &Targets, features: &Features) -> Result<Config> {
    let counts = [selection.comms.len(), selection.uids.len(), targets.cgroups.len()];
    ensure!(
        counts.iter().all(|&count| count <= MAX_VALUES),
        "eBPF takes at most {MAX_VALUES} values for each of --comms, --uid and --cgroup"
    );
    let mut config = Config {
        by_id: selection.has_ids().into(),
        by_tid: (!selection.tids.is_empty()).into(),
        by_cpu: (!selection.cpus.is_empty()).into(),
        follow: (selection.follow && selection.has_ids()).into(),
        involving: selection.involving.into(),
        comm_count: counts[0] as u32,
        uid_count: counts[1] as u32,
        cgroup_count: counts[2] as u32,
        nested: targets.nested.into(),
        has_filters: 0,
        has_spans: 0,
        counts_runs: (!features.counts_misses).into(),
        staged: 0,
        counters_per_cpu: 0,
        raw_enter: 0,
        raw_exit: 0,
        raw_span: 0,
        offsets: features.offsets,
        uids: [0; _],
        comms: [[0; 2]; _],
        cpus: [0; _],
        syscalls: [Syscall::default(); _],
    };
    config.uids[..counts[1]].copy_from_slice(&selection.uids);
    for (words, name) in config.comms.iter_mut().zip(&selection.comms) {
        let mut bytes = [0; 16];
        let len = name.len().min(Selection::MAX_COMM);
        bytes[..len].copy_from_slice(&name[..len]);
        let name = u128::from_le_bytes(bytes);
        *words = [name as u64, (name >> 64) as u64];
    }
    for &cpu in &selection.cpus {
        config.cpus[cpu as usize / 64] |= 1 << (cpu % 64);
    }
    Ok(config)
}

pub fn is_exec(format: &Format) -> bool {
    format.name.contains("execve")
}

/// Where an event's fields lie. Every offset comes from its format.
fn layout(planned: &Planned, format: &Format, buffers: bool) -> Result<abi::Plan> {
    let offset = |field: Option<&Field>| field.map_or(0, |field| field.offset as u16);
    let mut entry = abi::Plan {
        common_type: format.id as u16,
        fixed_size: format.fixed_size() as u16,
        subject: offset(involving::subject(format)),
        any_cpu: planned.is_half.into(),
        ..Default::default()
    };
    let dynamic = format.fields.iter().filter(|field| matches!(field.shape, Shape::Dynamic { .. }));
    let slots: Vec<Slot> = match planned.route {
        Route::Syscall(_) => {
            let mut own = format.fields.iter().filter(|field| !field.common);
            let number = own.next().context("a system call has no number")?;
            (entry.number, entry.number_size) = (number.offset as u16, number.size as u16);
            entry.args = own.next().map_or(format.fixed_size(), |first| first.offset) as u16;
            entry.result = offset(format.field("ret"));
            entry.duration = offset(span::duration_field(format));
            entry.is_exec = is_exec(format).into();
            ensure!(
                dynamic.clone().count() <= MAX_STRINGS,
                "{} has too many strings",
                planned.event.name
            );
            dynamic.map(|field| user_slot(format, field, buffers)).collect()
        }
        Route::Probe => {
            entry.result = offset(format.field("ret"));
            Vec::new()
        }
        _ => {
            let base = |field: &Field| match field.shape {
                Shape::Dynamic { relative: true } => (field.offset + field.size) as u16,
                _ => 0,
            };
            dynamic
                .map(|field| Slot { offset: field.offset as u16, base: base(field), length: 0 })
                .collect()
        }
    };
    entry.slot_count = slots.len() as u16;
    entry.slots[..slots.len()].copy_from_slice(&slots);
    Ok(entry)
}

/// How to fill the field that holds what an argument points to.
fn user_slot(format: &Format, field: &Field, buffers: bool) -> Slot {
    let argument = field.argument().and_then(|name| format.field(name));
    let pointer = argument.map_or(0, |argument| argument.offset as u16);
    // These buffers are inputs, and the argument after each is its length.
    let is_input =
        argument.is_some_and(|argument| matches!(&*argument.name, "buf" | "u_msg_ptr" | "name"));
    let (base, length) = match field.role {
        Role::String => (pointer, 0),
        Role::Buffer if buffers && is_input => (pointer, pointer + 8),
        _ => (0, 0),
    };
    Slot { offset: field.offset as u16, base, length }
}
