//! DWARF's types.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use gimli::{UnitOffset, constants as dw};

use super::Dwarf;
use super::entry::{Entry, Unit};
use crate::binary::types::{Form, MAX_DEPTH, Member, TypeId, Types};
use crate::model::tracepoint::Int;

fn is_struct(tag: dw::DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

fn is_qualifier(tag: dw::DwTag) -> bool {
    matches!(
        tag,
        dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type
    )
}

fn is_reference(tag: dw::DwTag) -> bool {
    matches!(tag, dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type)
}

/// The number of elements in each dimension of an array.
fn dimensions(array: &Entry) -> Result<Vec<Option<u64>>> {
    let count = |it: &Entry| {
        it.number(dw::DW_AT_count).or_else(|| it.number(dw::DW_AT_upper_bound)?.checked_add(1))
    };
    Ok(array.children()?.iter().map(|it| count(it).filter(|&count| count < 1 << 32)).collect())
}

/// Shows the types of a unit that are outside its functions to `is_it`, with their whole names.
fn search(
    unit: &Arc<Unit>,
    is_it: &mut dyn FnMut(&str, &Entry) -> bool,
) -> Result<Option<UnitOffset>> {
    // The length of the whole name of each scope that the walk is in.
    let (mut entries, mut name, mut scopes) = (unit.own.entries(), String::new(), vec![0]);
    while let Some(own) = entries.next_dfs()? {
        let (tag, depth) = (own.tag(), own.depth().max(0) as usize);
        let is_type = is_struct(tag)
            || matches!(
                tag,
                dw::DW_TAG_typedef | dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type
            );
        scopes.truncate(depth.max(1));
        if depth == scopes.len() && (is_type || tag == dw::DW_TAG_namespace) {
            ensure!(depth < MAX_DEPTH, "types nest over {MAX_DEPTH} deep");
            let entry = Entry { unit: Arc::clone(unit), own: own.clone() };
            name.truncate(scopes[depth - 1]);
            name += &entry.name()?;
            if is_type && is_it(&name, &entry) {
                return Ok(Some(own.offset()));
            }
            name += "::";
            scopes.push(name.len());
        }
    }
    Ok(None)
}

impl Dwarf {
    /// Less typedefs and qualifiers. `None` for `void`.
    fn plain(&self, id: TypeId) -> Result<Option<(Entry, usize)>> {
        let (mut entry, dimension) = self.index.types.borrow()[id].clone();
        for _ in 0..MAX_DEPTH {
            let link = match entry.tag() {
                _ if entry.own.has_attr(dw::DW_AT_signature) => dw::DW_AT_signature,
                dw::DW_TAG_enumeration_type if entry.own.has_attr(dw::DW_AT_type) => dw::DW_AT_type,
                tag if tag == dw::DW_TAG_typedef || is_qualifier(tag) => dw::DW_AT_type,
                _ => return Ok(Some((entry, dimension))),
            };
            let Some(next) = self.follow(&entry, link)? else { return Ok(None) };
            entry = next;
        }
        bail!("over {MAX_DEPTH} types refer to each other")
    }

    /// `None` for a static member and for a virtual base, which are at no fixed offset.
    fn member(&self, entry: &Entry) -> Result<Option<Member>> {
        let is_member = matches!(entry.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
            && !entry.is(dw::DW_AT_declaration);
        let offset = match entry.own.attr(dw::DW_AT_data_member_location) {
            None => Some(0),
            Some(location) => location.udata_value().or_else(|| {
                let mut steps = location.exprloc_value()?.operations(entry.unit.own.encoding());
                match (steps.next().ok()??, steps.next().ok()?) {
                    (gimli::Operation::PlusConstant { value }, None) => Some(value),
                    _ => None,
                }
            }),
        };
        let Some(offset) = offset.filter(|&offset| is_member && offset < 1 << 48) else {
            return Ok(None);
        };
        let Some(type_id) = self.type_of(entry)? else { return Ok(None) };
        let bits = entry.number(dw::DW_AT_bit_size).map(|bits| bits.min(u8::MAX.into()) as u8);
        // The older way counts from the top of the word that holds the field.
        let from_top = entry
            .own
            .attr(dw::DW_AT_bit_offset)
            .and_then(|it| it.udata_value().or(it.sdata_value().map(|it| it as u64)));
        let within = match from_top.zip(entry.number(dw::DW_AT_byte_size)) {
            Some((top, size)) => {
                size.wrapping_mul(8).wrapping_sub(top).wrapping_sub(bits.unwrap_or(0).into())
            }
            None => entry.number(dw::DW_AT_data_bit_offset).unwrap_or(0),
        };
        Ok(Some(Member {
            name: entry.name()?,
            type_id,
            bit_offset: within.wrapping_add(8 * offset),
            bits,
        }))
    }

    fn name_within(&self, id: TypeId, depth: usize) -> Result<String> {
        let (entry, dimension) = self.index.types.borrow()[id].clone();
        let inner = || match self.type_of(&entry)?.filter(|_| depth > 0) {
            Some(inner) => self.name_within(inner, depth - 1),
            None => Ok("void".into()),
        };
        Ok(match (entry.tag(), entry.name()?) {
            (_, name) if !name.is_empty() => name,
            (dw::DW_TAG_pointer_type, _) => format!("{} *", inner()?).replace("* *", "**"),
            (tag, _) if is_reference(tag) => format!("{} &", inner()?),
            (dw::DW_TAG_const_type, _) => match inner()? {
                pointer if pointer.ends_with('*') => pointer,
                other => format!("const {other}"),
            },
            (tag, _) if is_qualifier(tag) => inner()?,
            (dw::DW_TAG_array_type, _) => {
                let counts = dimensions(&entry)?.into_iter().skip(dimension);
                counts.fold(inner()?, |name, count| {
                    format!("{name}[{}]", count.map_or(String::new(), |it| it.to_string()))
                })
            }
            (dw::DW_TAG_subroutine_type, _) => "function".into(),
            _ => "{...}".into(),
        })
    }

    /// In the split units that have been read, and then in all others.
    fn find_defined(&self, is_it: &mut dyn FnMut(&str, &Entry) -> bool) -> Result<Option<TypeId>> {
        let split = self.split.borrow().clone();
        for sections in split.iter().chain([&self.sections]).chain(&self.sections.sup) {
            for header in self.headers(sections)?.iter() {
                let unit = self.unit(sections, header, None)?;
                let found = search(&unit, &mut |name, it| {
                    !it.is(dw::DW_AT_declaration) && is_it(name, it)
                })?;
                if let Some(offset) = found {
                    return Ok(Some(self.id(unit.entry(offset)?, 0)));
                }
            }
        }
        Ok(None)
    }
}

impl Types for Dwarf {
    fn form(&self, id: TypeId) -> Result<Form> {
        let Some((entry, dimension)) = self.plain(id)? else { return Ok(Form::Other) };
        let size = entry.number(dw::DW_AT_byte_size).unwrap_or(0);
        let encoding = entry.own.attr(dw::DW_AT_encoding).map(gimli::Attribute::value);
        Ok(match entry.tag() {
            dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type => {
                let encoding = match encoding {
                    Some(gimli::AttributeValue::Encoding(encoding)) => encoding,
                    _ => dw::DW_ATE_unsigned,
                };
                let signed = matches!(encoding, dw::DW_ATE_signed | dw::DW_ATE_signed_char);
                let int = Int { size: size as u8, signed };
                match (encoding, size) {
                    (dw::DW_ATE_float, _) => Form::Float { size, parts: 1 },
                    (dw::DW_ATE_complex_float, _) => Form::Float { size, parts: 2 },
                    (dw::DW_ATE_signed_char | dw::DW_ATE_unsigned_char, 1)
                        if entry.name()? == "char" =>
                    {
                        Form::Character(int)
                    }
                    (_, 1 | 2 | 4 | 8) => Form::Integer(int),
                    _ => Form::Struct { name: entry.name()?, size, members: Vec::new() },
                }
            }
            tag if tag == dw::DW_TAG_pointer_type || is_reference(tag) => {
                Form::Pointer(self.type_of(&entry)?)
            }
            // Go's func.
            dw::DW_TAG_subroutine_type if size == 8 => Form::Pointer(None),
            dw::DW_TAG_array_type => {
                let counts = dimensions(&entry)?;
                let element = match dimension + 1 < counts.len() {
                    true => Some(self.id(entry, dimension + 1)),
                    false => self.type_of(&entry)?,
                };
                let count = counts.get(dimension).copied().flatten();
                element.map_or(Form::Other, |element| Form::Array { element, count })
            }
            tag if is_struct(tag) && entry.is(dw::DW_AT_declaration) => Form::Declared,
            tag if is_struct(tag) => {
                let children = entry.children()?;
                let members = children.iter().filter_map(|it| self.member(it).transpose());
                Form::Struct { name: entry.name()?, size, members: members.collect::<Result<_>>()? }
            }
            _ => Form::Other,
        })
    }

    fn name(&self, id: TypeId) -> String {
        self.name_within(id, MAX_DEPTH).unwrap_or_else(|_| "?".into())
    }

    fn definition(&self, id: TypeId) -> Result<Option<TypeId>> {
        let Some((declared, _)) = self.plain(id)? else { return Ok(None) };
        let mut wanted = String::new();
        let found = search(&declared.unit, &mut |name, it| {
            name.clone_into(&mut wanted);
            it.key() == declared.key()
        })?;
        let wanted = if found.is_some() { wanted } else { declared.name()? };
        self.find_defined(&mut |name, it| name == wanted && is_struct(it.tag()))
    }

    fn find(&self, is_it: &mut dyn FnMut(&str) -> bool) -> Result<Option<TypeId>> {
        self.find_defined(&mut |name, _| is_it(name))
    }
}
