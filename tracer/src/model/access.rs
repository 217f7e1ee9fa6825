//! How a value is reached from where an event fires: a root, and steps that add and load.
//!
//! USDT notes, DWARF, calling conventions and `--fetch` all come to this, and eBPF is made from it.

use super::tracepoint::Int;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub root: Root,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Constant(u64),
    /// A general register, by its number in DWARF.
    Register(u16),
    /// One of the first six of a function or a system call.
    Argument(u8),
    Result,
    /// As it is at a kernel function's entry.
    StackPointer,
    /// The address of the probed instruction.
    Instruction,
    /// A field of the event's own.
    Field {
        offset: u16,
        size: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Add(i64),
    /// Adds a register, taken as `int` and shifted left.
    AddIndex {
        register: u16,
        int: Int,
        shift: u8,
    },
    /// Adds the base of x86's `%fs`.
    AddThreadPointer,
    /// Goes on with the 1 to 8 bytes at that address. It can fail.
    Load(u8),
    /// Keeps these bits, and widens them.
    Bits {
        low: u8,
        count: u8,
        signed: bool,
    },
}

impl From<Root> for Access {
    fn from(root: Root) -> Self {
        Self { root, steps: Vec::new() }
    }
}

impl Access {
    pub fn then(mut self, step: Step) -> Self {
        match (self.steps.last_mut(), step) {
            (_, Step::Add(0) | Step::Bits { count: 64.., .. }) => {}
            (Some(Step::Add(sum)), Step::Add(more)) => *sum = sum.wrapping_add(more),
            _ => self.steps.push(step),
        }
        self
    }

    /// An address in a file, for a probe at `probed` in the same.
    pub fn in_file(address: u64, probed: u64) -> Self {
        Self::from(Root::Instruction).then(Step::Add(address.wrapping_sub(probed) as i64))
    }

    pub fn loads(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Load(_))).count()
    }
}

/// Where an object is. The compiler may have spread it over registers, or kept only parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub pieces: Vec<Piece>,
    /// How far into those it starts.
    bit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub bytes: std::ops::Range<u64>,
    pub access: Access,
    /// The access gives its address, and not its bytes.
    pub is_in_memory: bool,
}

impl From<Vec<Piece>> for Place {
    fn from(pieces: Vec<Piece>) -> Self {
        Self { pieces, bit: 0 }
    }
}

impl Place {
    pub fn value(access: impl Into<Access>) -> Self {
        vec![Piece { bytes: 0..8, access: access.into(), is_in_memory: false }].into()
    }

    pub fn at(address: Access) -> Self {
        vec![Piece { bytes: 0..u64::MAX, access: address, is_in_memory: true }].into()
    }

    /// That of a member or an element.
    pub fn moved(self, bits: u64) -> Self {
        Self { bit: self.bit.saturating_add(bits), ..self }
    }

    /// The piece that holds all its first bits, and where in that they start.
    fn piece(&self, bits: u64) -> Option<(&Piece, u64)> {
        let (first, end) = (self.bit / 8, self.bit.checked_add(bits)?.div_ceil(8));
        let piece = self.pieces.iter().find(|it| it.bytes.start <= first && end <= it.bytes.end)?;
        Some((piece, self.bit - 8 * piece.bytes.start))
    }

    pub fn address(&self) -> Option<Access> {
        let (piece, bit) = self.piece(8).filter(|(piece, _)| piece.is_in_memory)?;
        Some(piece.access.clone().then(Step::Add((bit / 8) as i64)))
    }

    /// Its first bits, as a number.
    pub fn number(&self, count: u8, signed: bool) -> Option<Access> {
        let (piece, bit) = self.piece(count.into())?;
        let low = if piece.is_in_memory { bit % 8 } else { bit };
        let end =
            u8::try_from(low + u64::from(count)).ok().filter(|&end| count > 0 && end <= 64)?;
        let word = match piece.is_in_memory {
            true => self.address()?.then(Step::Load(end.div_ceil(8))),
            false => piece.access.clone(),
        };
        Some(word.then(Step::Bits { low: low as u8, count, signed }))
    }

    pub fn integer(&self, int: Int) -> Option<Access> {
        self.number(8 * int.size, int.signed)
    }

    pub fn pointer(&self) -> Option<Access> {
        self.number(64, false)
    }
}

/// A field that a probe's note or `--fetch` adds to an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    pub name: String,
    pub kind: FetchedKind,
    /// The user asked for it.
    pub is_asked: bool,
    /// For each point of a probe, or else just one. `None` where it cannot be had.
    pub readings: Vec<Option<Reading>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchedKind {
    Integer(Int),
    Pointer,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    Number(Access),
    /// It ends at a NUL, or after this many bytes.
    Terminated(Access, u64),
    /// Its address, and its length.
    Counted(Access, Access),
}

impl FetchedKind {
    /// One that holds the values of both.
    pub fn with(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Text, _) | (_, Self::Text) => None,
            (Self::Integer(one), Self::Integer(two)) => {
                Some(Self::Integer(Int { size: 8, signed: one.signed || two.signed }))
            }
            _ => Some(Self::Integer(Int { size: 8, signed: true })),
        }
    }

    pub fn c_type(self) -> String {
        match self {
            Self::Integer(int) => format!("{}{}", if int.signed { 's' } else { 'u' }, 8 * int.size),
            Self::Pointer => "void *".into(),
            Self::Text => "char".into(),
        }
    }
}

impl Reading {
    pub fn first(&self) -> &Access {
        let (Self::Number(access) | Self::Terminated(access, _) | Self::Counted(access, _)) = self;
        access
    }

    pub fn can_fail(&self) -> bool {
        !matches!(self, Self::Number(access) if access.loads() == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_comes_from_the_piece_that_holds_it() {
        let [first, second] = [5, 4].map(|register| Access::from(Root::Register(register)));
        let piece =
            |bytes, access: &Access| Piece { bytes, access: access.clone(), is_in_memory: false };
        let pair = Place::from(vec![piece(0..8, &first), piece(8..12, &second)]);
        let upper = Step::Bits { low: 32, count: 32, signed: true };
        assert_eq!(pair.clone().moved(32).number(32, true).unwrap().steps, [upper]);
        assert_eq!(pair.clone().moved(64).number(32, true).unwrap().root, second.root);
        assert_eq!((pair.clone().moved(64).pointer(), pair.address()), (None, None));
        let bits = Place::at(first).moved(8 * 3 + 6).number(5, false).unwrap();
        let kept = Step::Bits { low: 6, count: 5, signed: false };
        assert_eq!(bits.steps, [Step::Add(3), Step::Load(2), kept]);
    }
}
