//! The members of the kernel's structs, from its BTF.

use anyhow::{Context, Result};

use crate::sys::btf::{Btf, Type, kind, word};

/// How deep anonymous structs and unions are searched for a member.
const MAX_NESTING: u32 = 8;

pub struct Struct<'a> {
    btf: &'a Btf,
    name: &'a str,
    found: Type<'a>,
}

impl<'a> Struct<'a> {
    pub fn find(btf: &'a Btf, name: &'a str) -> Result<Self> {
        let is_it = |found: &Type<'_>| found.kind == kind::STRUCT && btf.is_named(found.name, name);
        let found = btf
            .types()
            .find(is_it)
            .with_context(|| format!("the kernel's BTF has no struct {name}"))?;
        Ok(Self { btf, name, found })
    }

    /// Whether any struct, with a name or without, has all these members.
    pub fn any_has(btf: &Btf, members: &[&str]) -> bool {
        let mut structs = btf.types().filter(|found| found.kind == kind::STRUCT);
        structs.any(|found| {
            let it = Struct { btf, name: "", found };
            members.iter().all(|member| it.search(found, member, MAX_NESTING).is_some())
        })
    }

    pub fn size(&self) -> u32 {
        self.found.size_or_type
    }

    pub fn offset(&self, member: &str) -> Result<u32> {
        let offset = self.search(self.found, member, 0);
        offset.with_context(|| format!("the kernel's struct {} has no member {member}", self.name))
    }

    fn search(&self, outer: Type<'_>, wanted: &str, depth: u32) -> Option<u32> {
        let members = outer.items.as_chunks::<12>().0.iter().map(|member| {
            let (name, id, bits) = (word(member, 0), word(member, 4), word(member, 8));
            // With the flag, the top byte is a bit-field's width.
            (name, id, if outer.kind_flag { bits & 0xff_ffff } else { bits } / 8)
        });
        let named = members.clone().find(|&(name, ..)| self.btf.is_named(name, wanted));
        named.map(|(.., offset)| offset).or_else(|| {
            members.filter(|&(name, ..)| name == 0 && depth < MAX_NESTING).find_map(
                |(_, id, offset)| {
                    let inner = self.btf.by_id(id);
                    let inner =
                        inner.filter(|inner| matches!(inner.kind, kind::STRUCT | kind::UNION))?;
                    Some(offset + self.search(inner, wanted, depth + 1)?)
                },
            )
        })
    }
}
