//! From DWARF's expressions to places that a probe can read. What cannot be followed is not known.

use gimli::{Expression, Operation, Reader as _};

use super::entry::{Entry, Value};
use super::section::Reader;
use crate::binary::prologue::{Convention, Prologue};
use crate::model::access::{Access, Piece, Place, Root, Step};

const MAX_OPERATIONS: usize = 64;
/// The most bytes that it takes to make a frame.
const FRAME_SETUP: u64 = 64;

/// Where a probe is, and what is known of the stack there.
pub struct Moment {
    pub convention: &'static Convention,
    /// The address that locations are looked up by, and that of the probed instruction.
    pub address: u64,
    pub probed: u64,
    /// The register and the offset that give the frame's address.
    pub frame: Option<(u16, i64)>,
    /// At a function's entry, whose locations may hold only once this has run.
    pub prologue: Option<Prologue>,
    pub is_go: bool,
}

#[derive(Clone)]
enum Term {
    Known(Access),
    /// An address in the frame of a function that has yet to start, counted from the frame's own.
    Slot(i64),
}

impl Term {
    fn plus(self, offset: i64) -> Self {
        match self {
            Self::Known(access) => Self::Known(access.then(Step::Add(offset))),
            Self::Slot(slot) => Self::Slot(slot.wrapping_add(offset)),
        }
    }
}

impl Moment {
    /// A variable's.
    pub(super) fn place(&self, variable: &Entry, function: &Entry) -> Option<Place> {
        if let Some(constant) = variable.own.attr(gimli::DW_AT_const_value) {
            let value = constant.udata_value().or(constant.sdata_value().map(|it| it as u64))?;
            return Some(Place::value(Root::Constant(value)));
        }
        let base = || {
            self.evaluate(self.expression(function, gimli::DW_AT_frame_base, 0)?, function, None)
        };
        let base = base().and_then(|(_, last)| last);
        let place = |slack| {
            let expression = self.expression(variable, gimli::DW_AT_location, slack)?;
            Some(self.evaluate(expression, variable, base.clone())?.0)
        };
        // clang says where an argument on the stack is only once the frame is made.
        let stack = Root::Register(self.convention.stack_pointer);
        let is_on_stack =
            |it: &Place| it.address().is_some_and(|it| it.root == stack && it.loads() == 0);
        place(0).or_else(|| place(FRAME_SETUP).filter(is_on_stack))
    }

    /// At an entry, it may start to hold up to `slack` bytes later.
    fn expression(
        &self,
        entry: &Entry,
        name: gimli::DwAt,
        slack: u64,
    ) -> Option<Expression<Reader>> {
        let (value, unit) = (entry.value(name)?, &entry.unit);
        if let Value::Exprloc(expression) = value {
            return Some(expression);
        }
        let mut list = unit.sections.attr_locations(&unit.own, value).ok()??;
        // GCC gives an argument an empty range if it changes before the first instruction.
        let holds = |range: gimli::Range| {
            (range.begin..range.end).contains(&self.address)
                || self.prologue.is_some() && range.begin.wrapping_sub(self.address) <= slack
        };
        Some(std::iter::from_fn(|| list.next().ok()?).find(|it| holds(it.range))?.data)
    }

    fn register(&self, register: u16) -> Option<Term> {
        let convention = self.convention;
        match &self.prologue {
            Some(prologue) if !self.is_go && !convention.arguments.contains(&register) => {
                prologue.slot_in(register).map(Term::Slot)
            }
            _ => (register < convention.registers)
                .then(|| Term::Known(Root::Register(register).into())),
        }
    }

    fn in_memory(&self, address: Term) -> Option<Place> {
        match address {
            Term::Known(address) => Some(Place::at(address)),
            Term::Slot(slot) => Some(self.prologue.as_ref()?.place(slot)),
        }
    }

    /// Gives the place, and the last term for a frame's base.
    fn evaluate(
        &self,
        expression: Expression<Reader>,
        entry: &Entry,
        base: Option<Term>,
    ) -> Option<(Place, Option<Term>)> {
        let (unit, encoding) = (&entry.unit, entry.unit.own.encoding());
        let mut operations = expression.operations(encoding);
        // A piece whose expression cannot be followed leaves the others as they are.
        let (mut top, mut is_value, mut is_lost) = (None::<Term>, false, false);
        let (mut pieces, mut start, mut mask) = (Vec::new(), 0_u64, None);
        let cut = |top, count: u64| match top? {
            Term::Known(access) => Some(Term::Known(access.then(Step::Bits {
                low: 0,
                count: count.clamp(1, 64) as u8,
                signed: false,
            }))),
            Term::Slot(_) => None,
        };
        let finish = |top: Option<Term>, is_value| match top? {
            Term::Known(access) if is_value => Some(Place::value(access)),
            Term::Slot(_) if is_value => None,
            address => self.in_memory(address),
        };
        for _ in 0..MAX_OPERATIONS {
            let Some(operation) = operations.next().ok()? else {
                let whole =
                    if start == 0 { finish(top.clone(), is_value) } else { Some(pieces.into()) };
                return Some((whole.unwrap_or_default(), top));
            };
            let known = |access: Access| Some(Term::Known(access));
            let is_first = top.is_none() && !is_lost;
            top = match operation {
                Operation::And if let Some(bits) = mask.take() => cut(top, bits),
                _ if mask.take().is_some() => None,
                Operation::UnsignedConstant { value }
                    if top.is_some() && value & value.wrapping_add(1) == 0 =>
                {
                    mask = Some(value.count_ones().into());
                    top
                }
                Operation::Convert { base_type } => {
                    let to = unit.entry(base_type).ok();
                    let to = to.filter(|it| {
                        matches!(
                            it.value(gimli::DW_AT_encoding),
                            Some(Value::Encoding(gimli::DW_ATE_unsigned))
                        )
                    });
                    to.and_then(|it| cut(top, it.number(gimli::DW_AT_byte_size)?.clamp(1, 8) * 8))
                }
                Operation::Piece { size_in_bits, bit_offset } => {
                    let len = Some(size_in_bits / 8).filter(|_| size_in_bits % 8 == 0)?;
                    let (end, own) = (start.checked_add(len)?, finish(top, is_value));
                    let own = own.filter(|_| bit_offset.unwrap_or(0) == 0).unwrap_or_default();
                    pieces.extend(own.pieces.into_iter().filter(|it| it.bytes.start < len).map(
                        |it| Piece {
                            bytes: start + it.bytes.start..start + it.bytes.end.min(len),
                            ..it
                        },
                    ));
                    (top, start, is_value, is_lost) = (None, end, false, false);
                    continue;
                }
                Operation::PlusConstant { value } => top.map(|it| it.plus(value as i64)),
                Operation::Deref { size, space: false, .. } => {
                    let word =
                        top.and_then(|it| self.in_memory(it)?.number(size.checked_mul(8)?, false));
                    word.and_then(known)
                }
                Operation::StackValue => {
                    is_value = true;
                    top
                }
                _ if !is_first => None,
                Operation::Register { register } => {
                    is_value = true;
                    self.register(register.0)
                }
                Operation::RegisterOffset { register, offset, .. } => {
                    self.register(register.0).map(|it| it.plus(offset))
                }
                Operation::FrameOffset { offset } => base.clone().map(|it| it.plus(offset)),
                Operation::CallFrameCFA if self.prologue.is_some() => Some(Term::Slot(0)),
                Operation::CallFrameCFA => self
                    .frame
                    .and_then(|(register, offset)| Some(self.register(register)?.plus(offset))),
                Operation::UnsignedConstant { value } => known(Root::Constant(value).into()),
                Operation::SignedConstant { value } => known(Root::Constant(value as u64).into()),
                Operation::Address { address } => known(Access::in_file(address, self.probed)),
                Operation::AddressIndex { index } => known(Access::in_file(
                    unit.sections.address(&unit.own, index).ok()?,
                    self.probed,
                )),
                Operation::ImplicitValue { mut data } if (1..=8).contains(&data.len()) => {
                    is_value = true;
                    known(Root::Constant(data.read_uint(data.len()).ok()?).into())
                }
                Operation::EntryValue { expression } if self.prologue.is_some() => {
                    match Expression(expression).operations(encoding).next().ok()? {
                        Some(Operation::Register { register }) => self.register(register.0),
                        _ => None,
                    }
                }
                _ => None,
            };
            is_lost = top.is_none();
        }
        None
    }
}
