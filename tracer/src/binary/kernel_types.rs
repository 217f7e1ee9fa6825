//! The kernel's types and the arguments of its functions, from its BTF.

use anyhow::{Context, Result, bail};

use super::types::{Form, MAX_DEPTH, Member, TypeId, Types, Variable, VariableRole};
use crate::model::access::{Access, Piece, Place, Root, Step};
use crate::model::tracepoint::Int;
use crate::sys::btf::{Btf, Type, kind, word};

/// How many arguments are passed in registers, and how far above the stack pointer the others are.
const REGISTERS: u64 = if cfg!(target_arch = "aarch64") { 8 } else { 6 };
const STACK_START: i64 = if cfg!(target_arch = "aarch64") { 0 } else { 8 };

/// A module's ids and strings go on from the kernel's.
#[derive(Clone, Copy)]
pub struct KernelTypes<'a> {
    pub kernel: &'a Btf,
    pub module: Option<&'a Btf>,
}

/// A function's arguments by name and type, and the type of its result. 0 is `void`, or `...`.
pub struct Prototype {
    pub arguments: Vec<(String, TypeId)>,
    pub result: TypeId,
}

impl<'a> KernelTypes<'a> {
    fn get(&self, id: TypeId) -> Result<Type<'a>> {
        let found = match (id.checked_sub(self.kernel.count()), self.module) {
            (Some(own @ 1..), Some(module)) => module.any(own),
            _ => self.kernel.any(id),
        };
        found.context("the kernel's BTF refers to a type that it lacks")
    }

    fn text(&self, offset: u32) -> String {
        let own = self.module.map(|module| module.split_string(self.kernel, offset));
        String::from_utf8_lossy(own.unwrap_or_else(|| self.kernel.string(offset))).into()
    }

    /// Less typedefs and qualifiers. `None` for `void`.
    fn plain(&self, mut id: TypeId) -> Result<Option<Type<'a>>> {
        for _ in 0..MAX_DEPTH {
            match (id != 0).then(|| self.get(id)).transpose()? {
                Some(it) if matches!(it.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG) => {
                    id = it.size_or_type as TypeId
                }
                plain => return Ok(plain),
            }
        }
        bail!("the kernel's BTF has a loop")
    }

    /// The id of the only function with this name.
    pub fn function(&self, name: &str) -> Option<TypeId> {
        let in_module = self.module.and_then(|module| {
            let mut functions = module.functions();
            let found =
                functions.find(|it| module.split_string(self.kernel, it.1) == name.as_bytes())?;
            Some(self.kernel.count() + found.0 as TypeId)
        });
        in_module.or_else(|| Some(self.kernel.id_of_function(name)? as TypeId))
    }

    pub fn prototype(&self, function: TypeId) -> Result<Prototype> {
        let own = self.get(self.get(function)?.size_or_type as TypeId)?;
        let argument = |it: &[u8; 8]| (self.text(word(it, 0)), word(it, 4) as TypeId);
        let arguments = own.items.as_chunks().0.iter().map(argument).collect();
        Ok(Prototype { arguments, result: own.size_or_type as TypeId })
    }

    /// Where the calling convention has a function's arguments at its entry, or else its result.
    pub fn variables(&self, function: TypeId, on_return: bool) -> Result<Vec<Variable>> {
        let Prototype { arguments, result } = self.prototype(function)?;
        let words = |id| anyhow::Ok(self.size(id)?.unwrap_or(0).div_ceil(8));
        if on_return {
            let place =
                if words(result)? > 2 { Place::default() } else { Place::value(Root::Result) };
            let own =
                Variable { name: "ret".into(), type_id: result, place, role: VariableRole::Result };
            return Ok(Vec::from_iter((result != 0).then_some(own)));
        }
        // On x86-64, the first register says where a large result is to go.
        let (mut next, mut variables) =
            (u64::from(STACK_START != 0 && words(result)? > 2), Vec::new());
        for (name, type_id) in arguments.into_iter().filter(|it| it.1 != 0) {
            let words = words(type_id)?;
            // What follows a struct on the stack is not worth knowing.
            if words > 2 || words == 2 && next + 1 == REGISTERS {
                next = u64::MAX / 2;
            }
            let piece = |at: u64| {
                let (access, is_in_memory) = match next + at {
                    slot @ ..6 => (Root::Argument(slot as u8).into(), false),
                    slot if slot < REGISTERS => (Root::Register(slot as u16).into(), false),
                    slot @ ..64 => {
                        let above = STACK_START + 8 * (slot - REGISTERS) as i64;
                        (Access::from(Root::StackPointer).then(Step::Add(above)), true)
                    }
                    _ => return None,
                };
                Some(Piece { bytes: 8 * at..8 * at + 8, access, is_in_memory })
            };
            let place = Vec::from_iter((0..words.min(2)).filter_map(piece)).into();
            variables.push(Variable { name, type_id, place, role: VariableRole::Argument });
            next += words;
        }
        Ok(variables)
    }

    fn name_within(&self, id: TypeId, depth: usize) -> String {
        let Some(it) = self.get(id).ok().filter(|_| depth > 0) else { return "void".into() };
        let (own, inner) =
            (self.text(it.name), || self.name_within(it.size_or_type as TypeId, depth - 1));
        match it.kind {
            kind::POINTER => format!("{} *", inner()).replace("* *", "**"),
            kind::ARRAY => {
                format!(
                    "{}[{}]",
                    self.name_within(word(it.items, 0) as TypeId, depth - 1),
                    word(it.items, 8)
                )
            }
            kind::STRUCT | kind::FORWARD => format!("struct {own}"),
            kind::UNION => format!("union {own}"),
            kind::ENUM | kind::ENUM64 => format!("enum {own}"),
            kind::CONST => format!("const {}", inner()),
            kind::VOLATILE | kind::RESTRICT | kind::TYPE_TAG => inner(),
            kind::PROTOTYPE => "function".into(),
            _ => own,
        }
    }
}

impl Types for KernelTypes<'_> {
    fn form(&self, id: TypeId) -> Result<Form> {
        let Some(it) = self.plain(id)? else { return Ok(Form::Other) };
        let size = u64::from(it.size_or_type);
        let int = |signed| Int { size: size as u8, signed };
        Ok(match it.kind {
            kind::INT | kind::ENUM | kind::ENUM64 if !matches!(size, 1 | 2 | 4 | 8) => {
                Form::Struct { name: self.text(it.name), size, members: Vec::new() }
            }
            kind::INT if self.text(it.name) == "char" => {
                Form::Character(int(word(it.items, 0) >> 24 & 1 != 0))
            }
            kind::INT => Form::Integer(int(word(it.items, 0) >> 24 & 1 != 0)),
            kind::ENUM | kind::ENUM64 => Form::Integer(int(it.kind_flag)),
            kind::FLOAT => Form::Float { size, parts: 1 },
            kind::POINTER => Form::Pointer(Some(size as TypeId).filter(|&id| id != 0)),
            kind::ARRAY => Form::Array {
                element: word(it.items, 0) as TypeId,
                count: Some(word(it.items, 8).into()).filter(|&count| count > 0),
            },
            kind::STRUCT | kind::UNION => {
                let member = |member: &[u8; 12]| {
                    // With the flag, the top byte is a bit-field's width.
                    let bits = if it.kind_flag { (word(member, 8) >> 24) as u8 } else { 0 };
                    Member {
                        name: self.text(word(member, 0)),
                        type_id: word(member, 4) as TypeId,
                        bit_offset: (word(member, 8) - (u32::from(bits) << 24)).into(),
                        bits: Some(bits).filter(|&bits| bits > 0),
                    }
                };
                let members = it.items.as_chunks().0.iter().map(member).collect();
                Form::Struct { name: self.text(it.name), size, members }
            }
            kind::FORWARD => Form::Declared,
            _ => Form::Other,
        })
    }

    fn name(&self, id: TypeId) -> String {
        self.name_within(id, MAX_DEPTH)
    }

    fn definition(&self, id: TypeId) -> Result<Option<TypeId>> {
        let wanted = self.plain(id)?.map(|it| self.text(it.name)).unwrap_or_default();
        self.find(&mut |name| name == wanted)
    }

    fn find(&self, is_it: &mut dyn FnMut(&str) -> bool) -> Result<Option<TypeId>> {
        let count = self.kernel.count() + self.module.map_or(0, Btf::count);
        let is_wanted = |&id: &TypeId| {
            self.get(id).is_ok_and(|it| {
                let has_name =
                    matches!(it.kind, kind::INT | kind::STRUCT..=kind::ENUM | kind::TYPEDEF);
                has_name && it.name != 0 && is_it(&self.text(it.name))
            })
        };
        Ok((1..=count).find(is_wanted))
    }
}
