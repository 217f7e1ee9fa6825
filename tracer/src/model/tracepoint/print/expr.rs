//! The typed tree of one argument of a print format.

use std::sync::Arc;

use super::Problem;
use crate::model::tracepoint::{Int, Target};

/// The most operations in one argument, once its constants are folded. It bounds both the time and
/// the depth of an evaluation.
const MAX_NODES: usize = 256;

pub const INT: Int = Int::signed(4);

#[derive(Clone, Debug)]
pub struct Expr {
    pub node: Arc<Node>,
    pub ty: Type,
    pub uses: Uses,
    nodes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Number(Int),
    /// An address in the kernel. The size of what it points to is not known.
    Pointer,
    /// Elements that lie in the record or in a literal.
    Array(Int),
    /// What a helper such as `__print_flags` makes.
    Text,
}

/// Which fields a value depends on, by their places in the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uses {
    Nothing,
    Only(usize),
    /// This one first, and others.
    Several(usize),
}

pub type Entries = Vec<(u64, Vec<u8>)>;

#[derive(Debug)]
pub enum Node {
    /// Widened by the sign of its type, as all numbers are.
    Number(u64),
    Literal(Vec<u8>),
    Field(usize),
    /// How many bytes a dynamic field has.
    Length(usize),
    /// An array from this element on.
    Skip(Expr, Expr),
    /// An array's first element.
    First(Expr),
    Cast(Expr),
    SwapBytes(Expr),
    Binary(Operator, Int, Expr, Expr),
    Choice(Expr, Expr, Expr),
    Symbolic(Expr, Entries),
    Flags(Expr, Vec<u8>, Entries),
    /// Bytes, how many, and what separates them.
    Hex(Expr, Expr, &'static str),
    /// An array, and how many of its elements.
    Elements(Expr, Expr),
    Bitmask(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    And,
    Xor,
    Or,
}

impl Operator {
    /// `None` where C leaves the result undefined.
    pub fn apply(self, int: Int, left: u64, right: u64) -> Option<u64> {
        let shift = u32::try_from(right).ok().filter(|&shift| shift < 8 * u32::from(int.size));
        let (left, right) = (int.wrap(left), int.wrap(right));
        let order = if int.signed { (left as i64).cmp(&(right as i64)) } else { left.cmp(&right) };
        Some(int.wrap(match self {
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide if int.signed => (left as i64).checked_div(right as i64)? as u64,
            Self::Divide => left.checked_div(right)?,
            Self::Remainder if int.signed => (left as i64).checked_rem(right as i64)? as u64,
            Self::Remainder => left.checked_rem(right)?,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::ShiftLeft => left << shift?,
            Self::ShiftRight if int.signed => (left as i64 >> shift?) as u64,
            Self::ShiftRight => left >> shift?,
            Self::Less => order.is_lt().into(),
            Self::LessOrEqual => order.is_le().into(),
            Self::Greater => order.is_gt().into(),
            Self::GreaterOrEqual => order.is_ge().into(),
            Self::Equal => order.is_eq().into(),
            Self::NotEqual => order.is_ne().into(),
            Self::And => left & right,
            Self::Xor => left ^ right,
            Self::Or => left | right,
        }))
    }
}

impl Uses {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, uses) | (uses, Self::Nothing) => uses,
            _ if self == other => self,
            (Self::Only(first) | Self::Several(first), _) => Self::Several(first),
        }
    }

    pub fn first(self) -> Option<usize> {
        match self {
            Self::Nothing => None,
            Self::Only(first) | Self::Several(first) => Some(first),
        }
    }
}

impl Node {
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        let operands = match self {
            Self::Number(_) | Self::Literal(_) | Self::Field(_) | Self::Length(_) => [None; 3],
            Self::First(a)
            | Self::Cast(a)
            | Self::SwapBytes(a)
            | Self::Bitmask(a)
            | Self::Symbolic(a, _)
            | Self::Flags(a, ..) => [Some(a), None, None],
            Self::Skip(a, b)
            | Self::Binary(_, _, a, b)
            | Self::Hex(a, b, _)
            | Self::Elements(a, b) => [Some(a), Some(b), None],
            Self::Choice(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        operands.into_iter().flatten()
    }
}

/// The type in which C combines two integers.
fn common(left: Int, right: Int) -> Int {
    let widest = |int: &Int| (int.size, !int.signed);
    let promoted = [left, right].map(|int| if int.size < INT.size { INT } else { int });
    std::cmp::max_by_key(promoted[0], promoted[1], widest)
}

impl Expr {
    pub fn new(node: Node, ty: Type) -> Result<Self, Problem> {
        let own = match node {
            Node::Field(at) | Node::Length(at) => Uses::Only(at),
            _ => Uses::Nothing,
        };
        let uses = node.operands().map(|operand| operand.uses).fold(own, Uses::and);
        let nodes = 1 + node.operands().map(|operand| operand.nodes).sum::<usize>();
        if nodes > MAX_NODES {
            return Err(format!("an argument has more than {MAX_NODES} operations").into());
        }
        Ok(Self { node: Arc::new(node), ty, uses, nodes })
    }

    pub fn number(number: u64, int: Int) -> Self {
        let node = Arc::new(Node::Number(int.wrap(number)));
        Self { node, ty: Type::Number(int), uses: Uses::Nothing, nodes: 1 }
    }

    pub fn retyped(&self, ty: Type) -> Self {
        Self { ty, ..self.clone() }
    }

    pub fn constant(&self) -> Option<u64> {
        if let Node::Number(number) = *self.node { Some(number) } else { None }
    }

    pub fn uncast(&self) -> &Self {
        if let Node::Cast(inner) = &*self.node { inner.uncast() } else { self }
    }

    pub fn int(&self, target: Target) -> Result<Int, Problem> {
        match self.ty {
            Type::Number(int) => Ok(int),
            Type::Pointer => Ok(target.long(false)),
            Type::Array(_) | Type::Text => Err("it takes an array for a number".into()),
        }
    }

    pub fn element(&self) -> Result<Int, Problem> {
        if let Type::Array(int) = self.ty {
            Ok(int)
        } else {
            Err("it reads the kernel's memory".into())
        }
    }

    pub fn cast(self, int: Int, target: Target) -> Result<Self, Problem> {
        self.int(target)?;
        match self.constant() {
            Some(number) => Ok(Self::number(number, int)),
            None => Self::new(Node::Cast(self), Type::Number(int)),
        }
    }

    /// 1 if it is not zero, else 0.
    pub fn truth(self, target: Target) -> Result<Self, Problem> {
        match self.ty {
            Type::Array(_) | Type::Text => Ok(Self::number(1, INT)),
            _ => self.binary(Operator::NotEqual, Self::number(0, INT), target),
        }
    }

    pub fn binary(self, operator: Operator, right: Self, target: Target) -> Result<Self, Problem> {
        use Operator::*;
        match (operator, self.ty, right.ty) {
            (Add, Type::Array(_), Type::Number(_)) => {
                let ty = self.ty;
                return Self::new(Node::Skip(self, right), ty);
            }
            (Add | Subtract, Type::Pointer, _) | (Add | Subtract, _, Type::Pointer) => {
                return Err("it adds to a pointer".into());
            }
            _ => {}
        }
        let (left_int, right_int) = (self.int(target)?, right.int(target)?);
        let int = common(
            left_int,
            if matches!(operator, ShiftLeft | ShiftRight) { INT } else { right_int },
        );
        let compares =
            matches!(operator, Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual);
        let result = if compares { INT } else { int };
        match self
            .constant()
            .zip(right.constant())
            .and_then(|(left, right)| operator.apply(int, left, right))
        {
            Some(number) => Ok(Self::number(number, result)),
            None => Self::new(Node::Binary(operator, int, self, right), Type::Number(result)),
        }
    }

    /// `self ? yes : no`
    pub fn choose(self, yes: Self, no: Self, target: Target) -> Result<Self, Problem> {
        let ty = match (yes.ty, no.ty) {
            (Type::Number(yes), Type::Number(no)) => Type::Number(common(yes, no)),
            (Type::Number(_) | Type::Pointer, Type::Number(_) | Type::Pointer) => Type::Pointer,
            (yes, no) if yes == no => yes,
            _ => Type::Text,
        };
        let condition = self.truth(target)?;
        match (condition.constant().map(|holds| if holds != 0 { &yes } else { &no }), ty) {
            (Some(chosen), Type::Number(int)) => chosen.clone().cast(int, target),
            (Some(chosen), _) => Ok(chosen.clone()),
            (None, _) => Self::new(Node::Choice(condition, yes, no), ty),
        }
    }
}
