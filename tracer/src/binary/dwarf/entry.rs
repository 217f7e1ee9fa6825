//! Entries of DWARF that stand by themselves, and the references between them.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gimli::{AttributeValue, DwAt, DwTag, Reader as _, UnitHeader, UnitOffset, UnitType};
use rustc_hash::FxHashMap;

use super::section::Reader;
use super::{Dwarf, Sections};
use crate::binary::types::{MAX_DEPTH, TypeId};

/// The most members of a struct, and the most variables and blocks directly in a function.
const MAX_CHILDREN: usize = 1 << 16;

pub type Value = AttributeValue<Reader>;

pub struct Unit {
    pub sections: Arc<Sections>,
    pub own: gimli::Unit<Reader>,
    /// Its place among those that have been read.
    pub number: usize,
}

#[derive(Clone)]
pub struct Entry {
    pub unit: Arc<Unit>,
    pub own: gimli::DebuggingInformationEntry<Reader>,
}

/// What has been read. A file goes by the address of its sections.
#[derive(Default)]
pub struct Index {
    headers: RefCell<FxHashMap<usize, Arc<[UnitHeader<Reader>]>>>,
    units: RefCell<FxHashMap<(usize, gimli::SectionId, usize), Arc<Unit>>>,
    /// By [`TypeId`]: the entry, and for an array how many of its dimensions are indexed already.
    pub types: RefCell<Vec<(Entry, usize)>>,
    ids: RefCell<FxHashMap<(usize, UnitOffset, usize), TypeId>>,
    /// By unit: each function's addresses.
    pub functions: RefCell<FxHashMap<usize, Vec<(gimli::Range, UnitOffset)>>>,
}

impl Unit {
    pub fn entry(self: &Arc<Self>, offset: UnitOffset) -> Result<Entry> {
        Ok(Entry { unit: Arc::clone(self), own: self.own.entry(offset)? })
    }

    pub fn text(&self, value: Value) -> Result<String> {
        Ok(self.sections.attr_string(&self.own, value)?.to_string_lossy()?.into())
    }
}

impl Entry {
    pub fn tag(&self) -> DwTag {
        self.own.tag()
    }

    pub fn value(&self, name: DwAt) -> Option<Value> {
        self.own.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.own.attr(name)?.udata_value()
    }

    pub fn is(&self, name: DwAt) -> bool {
        matches!(self.value(name), Some(Value::Flag(true) | Value::Data1(1)))
    }

    pub fn key(&self) -> (usize, UnitOffset) {
        (self.unit.number, self.own.offset())
    }

    /// Empty if it has none.
    pub fn name(&self) -> Result<String> {
        self.value(gimli::DW_AT_name).map_or(Ok(String::new()), |name| self.unit.text(name))
    }

    pub fn children(&self) -> Result<Vec<Self>> {
        let mut tree = self.unit.own.entries_tree(Some(self.own.offset()))?;
        let (mut nodes, mut children) = (tree.root()?.children(), Vec::new());
        while let Some(node) = nodes.next()? {
            ensure!(children.len() < MAX_CHILDREN, "an entry has over {MAX_CHILDREN} children");
            children.push(Self { unit: Arc::clone(&self.unit), own: node.entry().clone() });
        }
        Ok(children)
    }
}

impl Dwarf {
    /// Those of `.debug_info` in their order, and then those of `.debug_types`.
    pub(super) fn headers(&self, sections: &Arc<Sections>) -> Result<Arc<[UnitHeader<Reader>]>> {
        let key = Arc::as_ptr(sections).addr();
        if let Some(known) = self.index.headers.borrow().get(&key) {
            return Ok(Arc::clone(known));
        }
        let (mut units, mut types, mut all) = (sections.units(), sections.type_units(), Vec::new());
        while let Some(header) = units.next()?.map_or_else(|| types.next(), |it| Ok(Some(it)))? {
            all.push(header);
        }
        Ok(Arc::clone(self.index.headers.borrow_mut().entry(key).or_insert(all.into())))
    }

    /// `like` is the same unit, with what a split one gets from its skeleton.
    pub(super) fn unit(
        &self,
        sections: &Arc<Sections>,
        header: &UnitHeader<Reader>,
        like: Option<&gimli::Unit<Reader>>,
    ) -> Result<Arc<Unit>> {
        let key = (Arc::as_ptr(sections).addr(), header.section(), header.offset().0);
        let mut units = self.index.units.borrow_mut();
        if let Some(known) = units.get(&key) {
            return Ok(Arc::clone(known));
        }
        let mut own = sections.unit(header.clone())?;
        like.into_iter().for_each(|like| own.copy_relocated_attributes(like));
        let unit = Arc::new(Unit { sections: Arc::clone(sections), own, number: units.len() });
        Ok(Arc::clone(units.entry(key).or_insert(unit)))
    }

    pub(super) fn unit_at(&self, address: u64) -> Result<Option<Arc<Unit>>> {
        let Some(found) = self.complete(self.context.find_dwarf_and_unit(address)) else {
            return Ok(None);
        };
        let split = self.split.borrow();
        let own = split.iter().find(|it| std::ptr::eq(Arc::as_ptr(it), found.dwarf));
        self.unit(own.unwrap_or(&self.sections), &found.unit.header, Some(found.unit)).map(Some)
    }

    /// The entry that an attribute refers to.
    pub(super) fn follow(&self, from: &Entry, name: DwAt) -> Result<Option<Entry>> {
        let own = &from.unit.sections;
        let (sections, offset) = match from.value(name) {
            None => return Ok(None),
            Some(Value::UnitRef(offset)) => return from.unit.entry(offset).map(Some),
            Some(Value::DebugInfoRef(offset)) => (own, offset),
            Some(Value::DebugInfoRefSup(offset)) => (
                own.sup.as_ref().context("the file that its .gnu_debugaltlink names is missing")?,
                offset,
            ),
            Some(Value::DebugTypesRef(wanted)) => {
                for header in self.headers(own)?.iter() {
                    if let UnitType::Type { type_signature, type_offset }
                    | UnitType::SplitType { type_signature, type_offset } = header.type_()
                        && type_signature == wanted
                    {
                        return self.unit(own, header, None)?.entry(type_offset).map(Some);
                    }
                }
                bail!("a unit of types is missing")
            }
            Some(_) => bail!("{name} is no reference"),
        };
        let headers = self.headers(sections)?;
        let after =
            headers.partition_point(|it| it.debug_info_offset().is_some_and(|at| at <= offset));
        let found = headers[..after].last().and_then(|it| Some((it, offset.to_unit_offset(it)?)));
        let (header, offset) = found.context("a reference leads to no unit")?;
        self.unit(sections, header, None)?.entry(offset).map(Some)
    }

    /// The entry that has an attribute: this one, or one that it is an instance or the definition of.
    pub(super) fn with(&self, entry: &Entry, name: DwAt) -> Result<Entry> {
        let mut entry = entry.clone();
        for _ in 0..MAX_DEPTH {
            let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
            let link = links
                .into_iter()
                .find(|&link| entry.own.has_attr(link) && !entry.own.has_attr(name));
            match link.map(|link| self.follow(&entry, link)).transpose()?.flatten() {
                Some(next) => entry = next,
                None => return Ok(entry),
            }
        }
        bail!("over {MAX_DEPTH} entries refer to each other")
    }

    pub(super) fn id(&self, entry: Entry, dimension: usize) -> TypeId {
        let ((unit, offset), mut types) = (entry.key(), self.index.types.borrow_mut());
        *self.index.ids.borrow_mut().entry((unit, offset, dimension)).or_insert_with(|| {
            types.push((entry, dimension));
            types.len() - 1
        })
    }

    /// `None` for `void`.
    pub(super) fn type_of(&self, entry: &Entry) -> Result<Option<TypeId>> {
        let found = self.follow(&self.with(entry, gimli::DW_AT_type)?, gimli::DW_AT_type)?;
        Ok(found.map(|entry| self.id(entry, 0)))
    }
}
