//! From an expression to the reading of its value, by the types that are known.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::parse::Expression;
use super::scope::{Scope, Type, Value};
use crate::binary::types::{Form, MAX_DEPTH, Member, Types};
use crate::model::access::{Access, FetchedKind, Place, Reading, Root, Step};
use crate::model::tracepoint::{Int, Target};
use crate::text::nearest::did_you_mean;

/// The types of Go, Rust and C++ that are a pointer to text and its length, by how their names start.
const STRINGS: [&str; 7] = [
    "string",
    "&str",
    "&mut str",
    "String",
    "alloc::boxed::Box<str",
    "basic_string<char,",
    "basic_string_view<char,",
];
const LENGTHS: [&str; 5] = ["len", "length", "_M_string_length", "_M_len", "size"];
/// How many members are looked at for one name, and how many a message lists.
const MAX_MEMBERS: usize = 1 << 16;
const LISTED: usize = 24;

/// A field's type, and its reading unless the value is nowhere that eBPF can read.
pub type Bound = (FetchedKind, Option<Reading>);

/// A type, looked up as far as is needed to go on.
enum Shape {
    Integer(Int),
    Character(Int),
    Float(u64),
    Pointer(Option<Type>),
    Array(Type, Option<u64>),
    Struct(String, Vec<Member>),
    Opaque,
}

fn listing<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().filter(|it| !it.is_empty()).collect();
    match did_you_mean(wanted, names.iter().filter(|_| !wanted.is_empty())) {
        near if near.is_empty() && !names.is_empty() => {
            let more = if names.len() > LISTED { ", ..." } else { "" };
            format!("; it has {}{more}", names[..names.len().min(LISTED)].join(", ").escape_debug())
        }
        near => near,
    }
}

impl Scope<'_> {
    fn described(&self) -> Result<&dyn Types> {
        self.types.clone().map_err(|why| anyhow!(why))
    }

    /// A type as a cast or a tracepoint names it.
    fn named(&self, text: &str) -> Result<Option<Type>> {
        if let Some(inner) = text.trim_end().trim_end_matches("const").trim_end().strip_suffix('*')
        {
            return Ok(Some(Type::Pointer(self.named(inner)?.map(Box::new))));
        }
        let words = text
            .split_whitespace()
            .filter(|it| !["const", "volatile", "struct", "union", "class", "enum"].contains(it));
        let name = words.collect::<Vec<_>>().join(" ");
        match (&*name, Int::named(&name, Target::HOST)) {
            ("void", _) => return Ok(None),
            ("char", _) => return Ok(Some(Type::Character)),
            (_, Some(int)) => return Ok(Some(Type::Integer(int))),
            _ => {}
        }
        let mut others = Vec::new();
        let found = self.described()?.find(&mut |other| {
            others.extend(
                (other.len().abs_diff(name.len()) <= 4 || other.ends_with(&name))
                    .then(|| other.to_owned()),
            );
            other == name
        })?;
        let id = found
            .with_context(|| format!("there is no type {name}{}", did_you_mean(&name, others)))?;
        Ok(Some(Type::Described(id)))
    }

    /// With `completes`, a struct that is only declared is sought in all units, which takes long.
    fn shape(&self, of: &Type, completes: bool) -> Result<Shape> {
        let id = match of {
            Type::Described(id) => *id,
            Type::Integer(int) => return Ok(Shape::Integer(*int)),
            Type::Character => {
                return Ok(Shape::Character(Int { size: 1, signed: cfg!(target_arch = "x86_64") }));
            }
            Type::Pointer(to) => return Ok(Shape::Pointer(to.as_deref().cloned())),
            Type::Named(name) if completes || name.contains("char") => {
                return self
                    .named(name)?
                    .map_or(Ok(Shape::Opaque), |it| self.shape(&it, completes));
            }
            Type::Named(_) => return Ok(Shape::Pointer(None)),
            Type::Memory => return Ok(Shape::Opaque),
        };
        let types = self.described()?;
        let form = match types.form(id)? {
            Form::Declared if completes && let Some(defined) = types.definition(id)? => {
                types.form(defined)?
            }
            form => form,
        };
        Ok(match form {
            Form::Integer(int) => Shape::Integer(int),
            Form::Character(int) => Shape::Character(int),
            Form::Float { size, .. } => Shape::Float(size),
            Form::Pointer(to) => Shape::Pointer(to.map(Type::Described)),
            Form::Array { element, count } => Shape::Array(Type::Described(element), count),
            Form::Struct { name, members, .. } => Shape::Struct(name, members),
            Form::Declared | Form::Other => Shape::Opaque,
        })
    }

    fn type_name(&self, of: &Type) -> String {
        match (of, &self.types) {
            (Type::Described(id), Ok(types)) => types.name(*id).escape_debug().to_string(),
            _ => "that".into(),
        }
    }

    fn size(&self, of: &Type) -> Result<u64> {
        let size = match of {
            Type::Described(id) => self.described()?.size(*id)?,
            Type::Integer(int) => Some(int.size.into()),
            Type::Character => Some(1),
            Type::Pointer(_) | Type::Named(_) | Type::Memory => Some(8),
        };
        size.with_context(|| format!("the size of {} is not known", self.type_name(of)))
    }

    fn untyped(&self) -> anyhow::Error {
        let why = self.declared.as_ref().err().map_or(String::new(), |why| format!(" ({why})"));
        anyhow!(
            "what it points to has no type{why}; give an offset as in +8(arg0), or a cast as in ((struct file *)arg0)->f_flags"
        )
    }

    /// Depth first, also within the members that `enters` takes.
    fn members(&self, value: &Value, enters: fn(&Member) -> bool) -> Result<Vec<(String, Value)>> {
        let (mut all, mut pending) = (Vec::new(), vec![(String::new(), value.clone(), true, 0)]);
        while let Some((name, value, is_entered, depth)) = pending.pop() {
            ensure!(
                all.len() + pending.len() < MAX_MEMBERS && depth < MAX_DEPTH,
                "a type nests over {MAX_DEPTH} deep, or has over {MAX_MEMBERS} members"
            );
            if is_entered && let Shape::Struct(_, members) = self.shape(&value.own_type, true)? {
                // A class's own members hide those of its bases.
                let (inner, own): (Vec<_>, Vec<_>) =
                    members.iter().partition(|it| it.name.is_empty());
                pending.extend(own.into_iter().chain(inner).rev().map(|it| {
                    let place = value.place.clone().moved(it.bit_offset);
                    (
                        it.name.clone(),
                        Value { place, own_type: Type::Described(it.type_id), bits: it.bits },
                        enters(it),
                        depth + 1,
                    )
                }));
            }
            all.push((name, value));
        }
        Ok(all)
    }

    fn pointee(value: &Value, to: Type, offset: i64) -> Value {
        let place = value.place.pointer().map(|address| Place::at(address.then(Step::Add(offset))));
        Value::new(place.unwrap_or_default(), to)
    }

    fn member(&self, mut value: Value, name: &str) -> Result<Value> {
        for _ in 0..MAX_DEPTH {
            match self.shape(&value.own_type, true)? {
                Shape::Pointer(Some(to)) => value = Self::pointee(&value, to, 0),
                Shape::Struct(..) => break,
                Shape::Opaque if matches!(value.own_type, Type::Described(_)) => {
                    bail!(
                        "{} is declared, but its members are not described",
                        self.type_name(&value.own_type)
                    )
                }
                Shape::Pointer(None) => return Err(self.untyped()),
                _ if matches!(value.own_type, Type::Described(_)) => {
                    bail!("{} has no members", self.type_name(&value.own_type))
                }
                _ => return Err(self.untyped()),
            }
        }
        let members = self.members(&value, |it| it.name.is_empty())?;
        // Rust calls the members of a tuple so.
        let found = members.iter().find(|it| {
            it.0 == name || it.0.strip_prefix("__") == Some(name) && name.parse::<u8>().is_ok()
        });
        let near = || listing(name, members.iter().map(|it| &*it.0));
        Ok(found
            .with_context(|| {
                format!("{} has no member {name}{}", self.type_name(&value.own_type), near())
            })?
            .1
            .clone())
    }

    pub fn value(&self, expression: &Expression) -> Result<Value> {
        Ok(match expression {
            Expression::Name(name) => self.find(name).with_context(|| {
                let declared = self.declared.iter().flatten().map(|it| &*it.name);
                let why =
                    self.declared.as_ref().err().map_or(String::new(), |why| format!(", as {why}"));
                let own =
                    self.own.iter().map(|it| &*it.0).take(if why.is_empty() { LISTED } else { 6 });
                format!("nothing is called {name} there{why}{}", listing(name, declared.chain(own)))
            })?,
            Expression::Index(inner, index)
                if let Expression::Name(name) = &**inner
                    && let Some(element) = self.find(&format!("{name}[{index}]")) =>
            {
                element
            }
            Expression::Member(inner, name) => self.member(self.value(inner)?, name)?,
            Expression::Cast(name, inner) => {
                Value::new(self.value(inner)?.place, Type::Named(name.clone()))
            }
            Expression::Offset(offset, inner) => {
                Self::pointee(&self.value(inner)?, Type::Memory, *offset)
            }
            Expression::Index(inner, index) => {
                let value = self.value(inner)?;
                match self.shape(&value.own_type, true)? {
                    Shape::Pointer(Some(to)) => {
                        let size = if *index == 0 { 0 } else { self.size(&to)? };
                        Self::pointee(&value, to, index.wrapping_mul(size as i64))
                    }
                    Shape::Array(element, count) => {
                        let index = u64::try_from(*index)
                            .ok()
                            .filter(|&index| count.is_none_or(|count| count <= 1 || index < count));
                        let index = index.with_context(|| {
                            format!("{} has no such element", self.type_name(&value.own_type))
                        })?;
                        Value::new(
                            value.place.moved(self.size(&element)?.saturating_mul(8 * index)),
                            element,
                        )
                    }
                    Shape::Struct(..) => bail!("{} is no array", self.type_name(&value.own_type)),
                    _ => return Err(self.untyped()),
                }
            }
        })
    }

    /// Of a struct that has a pointer to bytes and their number, at whatever depth.
    fn counted(&self, value: &Value) -> Result<Option<Option<Reading>>> {
        let (mut address, mut length) = (None, None);
        for (name, it) in self.members(value, |_| true)? {
            match self.shape(&it.own_type, false)? {
                Shape::Pointer(Some(to))
                    if matches!(
                        self.shape(&to, false)?,
                        Shape::Integer(Int { size: 1, .. }) | Shape::Character(_)
                    ) =>
                {
                    address.get_or_insert(it.place.pointer());
                }
                Shape::Integer(int) if LENGTHS.contains(&&*name) => {
                    length.get_or_insert(it.place.number(it.bits.unwrap_or(8 * int.size), false));
                }
                _ => {}
            }
        }
        Ok(address.zip(length).map(|(address, length)| Some(Reading::Counted(address?, length?))))
    }

    fn is_string(&self, of: &Type) -> Result<bool> {
        let is_it = |name: &str| {
            STRINGS.iter().any(|it| name == *it || it.contains('<') && name.starts_with(it))
        };
        Ok(matches!(self.shape(of, false)?, Shape::Struct(name, _) if is_it(&name)))
    }

    fn text(&self, value: &Value) -> Result<Option<Reading>> {
        let terminated = |address: Option<Access>, most: Option<u64>| {
            Ok(address.map(|it| Reading::Terminated(it, most.unwrap_or(u64::MAX))))
        };
        let counted = |value: &Value| {
            self.counted(value)?.with_context(|| {
                format!("{} holds no text and its length", self.type_name(&value.own_type))
            })
        };
        match self.shape(&value.own_type, false)? {
            Shape::Struct(..) => counted(value),
            Shape::Pointer(Some(to)) if let Shape::Struct(..) = self.shape(&to, false)? => {
                counted(&Self::pointee(value, to, 0))
            }
            Shape::Pointer(Some(to @ Type::Described(_)))
                if let Shape::Opaque = self.shape(&to, false)? =>
            {
                counted(&Self::pointee(value, to, 0))
            }
            // An array of one is the old way to end a struct with text.
            Shape::Array(_, count) => {
                terminated(value.place.address(), count.filter(|&count| count > 1))
            }
            Shape::Opaque if matches!(value.own_type, Type::Memory) => {
                terminated(value.place.address(), None)
            }
            // Go's strings have no NUL, and their length is in the next register.
            Shape::Integer(Int { size: 8, .. })
                if self.is_go && matches!(value.own_type, Type::Integer(_)) =>
            {
                let first = value.place.pointer();
                let at = self.own.iter().position(|it| it.1.place.pointer() == first);
                let length = at.and_then(|at| self.own.get(at + 1)?.1.place.pointer());
                let length = length.or(Some(
                    Root::Register(if cfg!(target_arch = "x86_64") { 3 } else { 1 }).into(),
                )
                .filter(|_| first == Some(Root::Result.into())));
                Ok(first.zip(length).map(|(address, length)| Reading::Counted(address, length)))
            }
            Shape::Pointer(_) | Shape::Integer(Int { size: 8, .. }) => {
                terminated(value.place.pointer(), None)
            }
            _ => bail!("it is too small to be a pointer to text"),
        }
    }

    /// What a value is fetched as, if nothing is said.
    fn declared_kind(&self, value: &Value, name: &str) -> Result<FetchedKind> {
        let is_character =
            |of: &Type| anyhow::Ok(matches!(self.shape(of, false)?, Shape::Character(_)));
        // Such data has no end, and may hold secrets.
        let is_buffer = ["buf", "buffer", "ubuf"].contains(&name);
        Ok(match self.shape(&value.own_type, false)? {
            Shape::Integer(int) | Shape::Character(int) => FetchedKind::Integer(int),
            Shape::Pointer(Some(to))
                if !is_buffer && is_character(&to)? || self.is_string(&to)? =>
            {
                FetchedKind::Text
            }
            Shape::Pointer(_) => FetchedKind::Pointer,
            Shape::Array(element, _) if is_character(&element)? => FetchedKind::Text,
            Shape::Struct(..) if self.is_string(&value.own_type)? => FetchedKind::Text,
            Shape::Opaque if matches!(value.own_type, Type::Memory) => {
                FetchedKind::Integer(Int { size: 8, signed: true })
            }
            Shape::Float(_) => {
                bail!("it is a floating-point number, which no field can hold; :x64 gives its bits")
            }
            Shape::Array(..) => bail!("it is an array; fetch an element, as in {name}[0]"),
            Shape::Struct(_, members) => {
                let names = listing("", members.iter().map(|it| &*it.name));
                bail!("it is a whole {}; fetch a member{names}", self.type_name(&value.own_type))
            }
            Shape::Opaque => bail!("{} is not described", self.type_name(&value.own_type)),
        })
    }

    pub fn bind(&self, value: &Value, name: &str, kind: Option<FetchedKind>) -> Result<Bound> {
        let kind = kind.map_or_else(|| self.declared_kind(value, name), Ok)?;
        let asked = match kind {
            FetchedKind::Text => return Ok((kind, self.text(value)?)),
            FetchedKind::Integer(int) => int,
            FetchedKind::Pointer => Int { size: 8, signed: false },
        };
        // A number is read as it is declared, and then converted.
        let int = match self.shape(&value.own_type, false)? {
            Shape::Integer(int) | Shape::Character(int) => int,
            Shape::Float(size @ (4 | 8)) => Int { size: size as u8, signed: false },
            _ => asked,
        };
        Ok((
            kind,
            value.place.number(value.bits.unwrap_or(8 * int.size), int.signed).map(Reading::Number),
        ))
    }
}
