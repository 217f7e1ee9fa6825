//! The types of a program's DWARF and of the kernel's BTF, as far as they say where a value is.

use anyhow::Result;

use crate::model::access::Place;
use crate::model::tracepoint::Int;

/// How many typedefs and qualifiers may follow each other, and how deep types may nest.
pub const MAX_DEPTH: usize = 64;

pub type TypeId = usize;

/// A type, less its typedefs and qualifiers.
#[derive(Clone, Debug)]
pub enum Form {
    Integer(Int),
    /// C's plain `char`.
    Character(Int),
    /// A complex number has two parts.
    Float {
        size: u64,
        parts: u8,
    },
    /// Or a reference.
    Pointer(Option<TypeId>),
    Array {
        element: TypeId,
        count: Option<u64>,
    },
    /// Or a class or a union.
    Struct {
        name: String,
        size: u64,
        members: Vec<Member>,
    },
    /// A struct that is described elsewhere, if at all.
    Declared,
    Other,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// Empty for a base class, and for a struct or union whose members are the outer one's.
    pub name: String,
    pub type_id: TypeId,
    pub bit_offset: u64,
    /// For a bit-field.
    pub bits: Option<u8>,
}

pub trait Types {
    fn form(&self, id: TypeId) -> Result<Form>;
    /// As its source would have it.
    fn name(&self, id: TypeId) -> String;
    /// Of a type that is [`Form::Declared`].
    fn definition(&self, id: TypeId) -> Result<Option<TypeId>>;
    /// Shows each type that has a name to `is_it`, until that gives true.
    fn find(&self, is_it: &mut dyn FnMut(&str) -> bool) -> Result<Option<TypeId>>;

    fn size(&self, mut id: TypeId) -> Result<Option<u64>> {
        let mut elements = 1_u64;
        for _ in 0..MAX_DEPTH {
            let size = match self.form(id)? {
                Form::Integer(int) | Form::Character(int) => int.size.into(),
                Form::Float { size, .. } | Form::Struct { size, .. } => size,
                Form::Pointer(_) => 8,
                Form::Array { element, count } => {
                    (id, elements) = (element, elements.saturating_mul(count.unwrap_or(0)));
                    continue;
                }
                Form::Declared if let Some(defined) = self.definition(id)? => {
                    id = defined;
                    continue;
                }
                Form::Declared | Form::Other => break,
            };
            return Ok(elements.checked_mul(size));
        }
        Ok(None)
    }
}

/// What has a name where a probe is.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub type_id: TypeId,
    /// It has no pieces if the compiler has removed it, or put it where eBPF cannot read.
    pub place: Place,
    pub role: VariableRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableRole {
    Argument,
    Result,
    Local,
}
