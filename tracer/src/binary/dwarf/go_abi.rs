//! Where Go puts a function's arguments and results. Its DWARF lacks those that are not used.

use anyhow::{Result, ensure};

use crate::binary::prologue::Convention;
use crate::binary::types::{Form, TypeId, Types, Variable, VariableRole};
use crate::model::access::{Access, Piece, Place, Root, Step};

/// How many types are looked at for one function.
const MAX_STEPS: usize = 1 << 10;

#[derive(Clone, Copy, Default)]
struct Taken {
    integers: usize,
    floats: usize,
}

struct Assignment<'a> {
    types: &'a dyn Types,
    convention: &'a Convention,
    taken: Taken,
    steps: usize,
}

impl Assignment<'_> {
    /// Gives each number in a value a register. Says whether all fit, and the value's alignment.
    fn spread(&mut self, id: TypeId, at: u64, pieces: &mut Vec<Piece>) -> Result<(bool, u64)> {
        self.steps += 1;
        ensure!(self.steps < MAX_STEPS, "a function's arguments have over {MAX_STEPS} parts");
        let size = match self.types.form(id)? {
            Form::Integer(int) | Form::Character(int) => int.size.into(),
            Form::Float { size, parts } => {
                self.taken.floats += usize::from(parts);
                return Ok((
                    self.taken.floats <= self.convention.go_floats,
                    size / u64::from(parts),
                ));
            }
            Form::Struct { members, .. } => {
                return members.iter().try_fold((true, 1), |(fit, alignment), member| {
                    let own = self.spread(
                        member.type_id,
                        at.saturating_add(member.bit_offset / 8),
                        pieces,
                    )?;
                    Ok((fit && own.0, own.1.max(alignment)))
                });
            }
            Form::Array { element, count } => {
                let (before, len) = (self.taken, pieces.len());
                let (fits, alignment) = self.spread(element, at, pieces)?;
                if count.unwrap_or(0) == 0 {
                    self.taken = before;
                    pieces.truncate(len);
                }
                return Ok((count.unwrap_or(0) == 0 || count == Some(1) && fits, alignment));
            }
            _ => 8,
        };
        let register = self.convention.go_arguments.get(self.taken.integers);
        self.taken.integers += 1;
        let piece = |&register| Piece {
            bytes: at..at.saturating_add(size),
            access: Root::Register(register).into(),
            is_in_memory: false,
        };
        pieces.extend(register.map(piece));
        Ok((register.is_some(), size))
    }
}

/// Gives them their places. Those from DWARF stay where it shows that an argument is not listed, as
/// the dictionary of a generic function is not.
pub fn assign(
    types: &dyn Types,
    variables: &mut [Variable],
    is_generic: bool,
    convention: &Convention,
) -> Result<()> {
    for role in [VariableRole::Argument, VariableRole::Result] {
        let mut assignment = Assignment { types, convention, taken: Taken::default(), steps: 0 };
        let (mut places, mut stack) = (Vec::new(), 0_u64);
        let mut own: Vec<&mut Variable> =
            variables.iter_mut().filter(|it| it.role == role).collect();
        for variable in &own {
            let (before, mut pieces) = (assignment.taken, Vec::new());
            let (fits, alignment) = assignment.spread(variable.type_id, 0, &mut pieces)?;
            if fits {
                places.push(Place::from(pieces));
                continue;
            }
            let start = stack.checked_next_multiple_of(alignment).unwrap_or(stack);
            (assignment.taken, stack) =
                (before, start.saturating_add(types.size(variable.type_id)?.unwrap_or(0)));
            // The word below them is for the return address.
            let address = Access::from(Root::Register(convention.stack_pointer))
                .then(Step::Add((start as i64).wrapping_add(8)));
            places.push(if role == VariableRole::Argument {
                Place::at(address)
            } else {
                Place::default()
            });
        }
        let agrees = |(variable, place): (&&mut Variable, &Place)| {
            let firsts = variable.place.pieces.first().zip(place.pieces.first());
            firsts.is_none_or(|(told, own)| {
                told.bytes.start != own.bytes.start || told.access == own.access
            })
        };
        if role == VariableRole::Result || !is_generic && own.iter().zip(&places).all(agrees) {
            own.iter_mut().zip(places).for_each(|(variable, place)| variable.place = place);
        }
    }
    Ok(())
}
