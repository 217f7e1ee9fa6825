//! What a function's first instructions do with its arguments.
//!
//! Unoptimised code stores each argument in its frame, and DWARF gives only that place. At the entry
//! the value is still in a register. Following the stores tells which, in any language, with no guess.

mod arm64;
mod x86;

use rustc_hash::FxHashMap;

use crate::model::access::{Access, Piece, Place, Root, Step};

/// An architecture's way to call. Registers go by their numbers in DWARF.
pub struct Convention {
    /// How many general registers there are.
    pub registers: u16,
    pub stack_pointer: u16,
    /// Those that can hold something of the caller's: the arguments, and where a result is to go.
    pub arguments: &'static [u16],
    /// The bytes that a call pushes.
    pub pushed: i64,
    pub go_arguments: &'static [u16],
    pub go_floats: usize,
    effects: fn(&[u8]) -> Vec<Effect>,
}

pub static X86_64: Convention = Convention {
    registers: 16,
    stack_pointer: 7,
    arguments: &[5, 4, 1, 2, 8, 9],
    pushed: 8,
    go_arguments: &[0, 3, 2, 5, 4, 8, 9, 10, 11],
    go_floats: 15,
    effects: x86::effects,
};

pub static ARM64: Convention = Convention {
    registers: 32,
    stack_pointer: 31,
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7, 8],
    pushed: 0,
    go_arguments: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    go_floats: 16,
    effects: arm64::effects,
};

/// A part of an instruction. Decoding ends at a jump, a call, or an instruction that is not known.
#[derive(Clone, Copy, Debug)]
enum Effect {
    /// Of the lowest `size` bytes.
    Copy {
        to: u16,
        from: u16,
        size: u8,
    },
    Add {
        to: u16,
        from: u16,
        offset: i64,
    },
    Load {
        to: u16,
        base: u16,
        offset: i64,
        size: u8,
    },
    Store {
        from: u16,
        base: u16,
        offset: i64,
        size: u8,
    },
    Change(u16),
}

#[derive(Clone)]
enum Held {
    /// What could be had so at the entry, in the lowest of its bytes.
    Entry(Access, u8),
    Slot(i64),
}

/// A slot is an offset from the frame's address, which is the caller's stack pointer.
pub struct Prologue {
    convention: &'static Convention,
    registers: FxHashMap<u16, Held>,
    stores: Vec<(i64, u8, Option<Access>)>,
}

impl Prologue {
    /// The most bytes of code that are followed.
    pub const MAX_LEN: u64 = 512;

    /// `depth` is the most that the stack pointer is known to go below the frame's address.
    pub fn new(convention: &'static Convention, code: &[u8], depth: i64) -> Self {
        let entry = |&register: &u16| (register, Held::Entry(Root::Register(register).into(), 8));
        let stack = (convention.stack_pointer, Held::Slot(-convention.pushed));
        let registers = convention.arguments.iter().map(entry).chain([stack]).collect();
        let mut it = Self { convention, registers, stores: Vec::new() };
        (convention.effects)(code).into_iter().for_each(|effect| it.apply(effect));
        if it.slot_in(convention.stack_pointer).is_some_and(|slot| slot > depth.saturating_neg()) {
            // The frame is made later, on some paths only.
            it.registers.remove(&convention.stack_pointer);
        }
        it
    }

    fn apply(&mut self, effect: Effect) {
        let slot = |base, offset: i64| self.slot_in(base).map(|slot| slot.wrapping_add(offset));
        let (to, held) = match effect {
            Effect::Copy { to, from, size } => match self.registers.get(&from).cloned() {
                Some(Held::Entry(access, known)) => {
                    (to, Some(Held::Entry(access, known.min(size))))
                }
                other => (to, other.filter(|_| size == 8)),
            },
            Effect::Add { to, from, offset } => (to, slot(from, offset).map(Held::Slot)),
            Effect::Load { to, base, offset, size } => {
                // Only the caller's part of the stack is known to be as it was.
                let slot =
                    slot(base, offset).filter(|&slot| slot >= 0 || self.is_stored_once(slot));
                let value = slot.and_then(|slot| self.place(slot).number(8 * size, false));
                (to, value.map(|access| Held::Entry(access, size)))
            }
            Effect::Store { from, base, offset, size } => {
                let (size, value) = match self.registers.get(&from) {
                    Some(Held::Entry(access, known)) => (size.min(*known), Some(access.clone())),
                    _ => (size, None),
                };
                return self.stores.extend(slot(base, offset).map(|slot| (slot, size, value)));
            }
            Effect::Change(to) => (to, None),
        };
        match held {
            Some(held) => self.registers.insert(to, held),
            None => self.registers.remove(&to),
        };
    }

    fn is_stored_once(&self, slot: i64) -> bool {
        self.stores.iter().filter(|it| it.0 == slot).count() == 1
    }

    /// Where a register points to afterwards.
    pub fn slot_in(&self, register: u16) -> Option<i64> {
        if let Some(&Held::Slot(slot)) = self.registers.get(&register) { Some(slot) } else { None }
    }

    /// Where the value is at the entry that is first stored at a slot.
    pub fn place(&self, slot: i64) -> Place {
        if slot >= 0 {
            let stack = Access::from(Root::Register(self.convention.stack_pointer));
            return Place::at(stack.then(Step::Add(slot.wrapping_add(self.convention.pushed))));
        }
        let piece = |(at, (start, size, value)): (usize, &(i64, u8, Option<Access>))| {
            let is_first = self.stores[..at].iter().all(|it| it.0 != *start);
            let start = u64::try_from(start.checked_sub(slot)?).ok().filter(|_| is_first)?;
            Some(Piece {
                bytes: start..start + u64::from(*size),
                access: value.clone()?,
                is_in_memory: false,
            })
        };
        let mut pieces = Vec::from_iter(self.stores.iter().enumerate().filter_map(piece));
        pieces.sort_by_key(|piece| piece.bytes.start);
        pieces.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn register(prologue: &Prologue, slot: i64, bits: u8) -> Option<Root> {
        Some(prologue.place(slot).number(bits, false)?.root)
    }

    #[test]
    fn x86_stores_lead_back_to_registers() {
        // push %rbp; mov %rsp,%rbp; mov %rdi,-8(%rbp); mov %esi,%eax; mov %al,-12(%rbp);
        // xor %edx,%edx; mov %edx,-16(%rbp)
        let code = b"\x55\x48\x89\xe5\x48\x89\x7d\xf8\x89\xf0\x88\x45\xf4\x31\xd2\x89\x55\xf0";
        let prologue = Prologue::new(&X86_64, code, 16);
        assert_eq!(prologue.slot_in(6), Some(-16));
        assert_eq!(register(&prologue, -24, 64), Some(Root::Register(5)));
        assert_eq!(register(&prologue, -28, 8), Some(Root::Register(4)));
        assert_eq!((register(&prologue, -28, 32), register(&prologue, -32, 32)), (None, None));
    }

    #[test]
    fn so_do_those_of_arm64() {
        // stp x29, x30, [sp, #-48]!; mov x29, sp; str x0, [sp, #24]; strb w1, [sp, #23];
        // stur w2, [x29, #-4]
        let words = [0xa9bd_7bfd_u32, 0x9100_03fd, 0xf900_0fe0, 0x3900_5fe1, 0xb81f_c3a2];
        let prologue = Prologue::new(&ARM64, words.map(u32::to_le_bytes).as_flattened(), 48);
        assert_eq!(register(&prologue, -24, 64), Some(Root::Register(0)));
        assert_eq!(register(&prologue, -25, 8), Some(Root::Register(1)));
        assert_eq!(register(&prologue, -52, 32), Some(Root::Register(2)));
    }
}
