//! A system call's structs and descriptors. The library fetches them, by recipes in a table.

use super::record::{Room, head, raw};
use super::{Generator, RECORD, SyscallPlan};
use crate::model::tracepoint::signature::Extent;
use crate::query::capture::{CapturePlan, Detail, Details, Moment, Reading};
use crate::source::live::bpf::abi::{RECIPES, Recipe, detail, phase};
use crate::source::live::bpf::asm::{Alu, Cond, R0, R2, R3, R4, R5};

const ROW: usize = RECIPES * size_of::<Recipe>();

fn recipe(it: &Detail) -> Recipe {
    let is_given = it.moment == Moment::Enter;
    let (kind, size, max) = match it.reading {
        Reading::Descriptor => (detail::DESCRIPTOR, 0, 0),
        Reading::Strings { is_environment } => (detail::STRINGS, is_environment.into(), 0),
        Reading::Memory(extent) | Reading::Data(extent) => {
            let data =
                if matches!(it.reading, Reading::Data(_)) { 2 - usize::from(is_given) } else { 0 };
            match extent {
                Extent::Fixed(max) => (detail::FIXED, 0, max),
                Extent::Next { size, max } => (detail::COUNTED, size, max),
                Extent::Pointed { max } => (detail::POINTED, 0, max),
                Extent::Returned { size, max } => (detail::RETURNED, size, max),
                Extent::Bits => (detail::BITS, 0, Extent::MAX_BITS / 8),
                Extent::Strings => (detail::STRINGS, 0, 0),
                Extent::Vectors => (detail::VECTORS, data, 0),
                Extent::Message => (detail::MESSAGE, data, 0),
            }
        }
    };
    Recipe {
        what: kind | (size as u32) << 8 | (max as u32) << 16,
        field: it.field as u8,
        argument: it.argument.unwrap_or(0) as u8,
        count: it.count as u8,
        when: match (it.moment, it.reading) {
            // By the exit its number may be another file's.
            (Moment::Enter, Reading::Descriptor) => phase::ENTER,
            (Moment::Enter, _) => phase::ENTER | phase::RETRY,
            (Moment::Success, _) => phase::SUCCESS,
            (Moment::Both, _) => phase::ENTER | phase::SUCCESS,
        },
        guard: it.guard.unwrap_or(u16::MAX).into(),
    }
}

/// The table of all their recipes.
pub(super) fn recipes(plans: &[SyscallPlan<'_>]) -> Vec<u8> {
    let mut table = Vec::new();
    for SyscallPlan { plan, tag, .. } in plans.iter().filter(|it| !it.plan.details.list.is_empty())
    {
        let start = ROW * usize::from(*tag as u16);
        table.resize(table.len().max(start + ROW), 0);
        let bytes = plan.details.list.iter().map(recipe).flat_map(
            |Recipe { what, field, argument, count, when, guard }| {
                [what.to_ne_bytes(), [field, argument, count, when], guard.to_ne_bytes()].concat()
            },
        );
        table[start..start + ROW].iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    }
    table
}

impl Generator<'_> {
    pub(super) fn clear_details(&mut self, plan: &CapturePlan) {
        for offset in plan
            .details
            .fields
            .into_iter()
            .flat_map(|start| (start..start + Details::SIZE).step_by(8))
        {
            self.code.store(raw(offset), 8, 0);
        }
    }

    /// `now` has bits of [`phase`].
    pub(super) fn details(&mut self, plan: &CapturePlan, now: u8, room: Room) {
        if plan.details.list.is_empty() {
            return;
        }
        let past = self.code.label();
        self.code.note("fetch its structs and descriptors");
        self.code.load(R0, 2, head!(event));
        self.code.branch(R0, Cond::Ge, (self.recipes.len() / ROW) as i32, past);
        self.code.alu(R0, Alu::Times, ROW as i32);
        self.table(R2, self.recipes.clone());
        self.code.alu(R2, Alu::Add, R0);
        self.code.set(R3, i32::from(now));
        match now & phase::OVER {
            0 => self.code.set(R4, 0),
            _ => self.code.load(R4, 8, self.syscall_result()),
        }
        self.code.set(R5, i32::from(room.last_start));
        self.code.call("append_details", &[RECORD.into()]);
        self.code.place(past);
    }
}
