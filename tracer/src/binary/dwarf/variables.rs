//! The arguments of a function, its results, and the variables that are in scope inside it.

use std::collections::hash_map;

use anyhow::{Result, ensure};
use gimli::constants as dw;

use super::entry::Entry;
use super::{Dwarf, Moment, go_abi};
use crate::binary::types::{Form, MAX_DEPTH, Types, Variable, VariableRole};
use crate::model::access::{Place, Root};

fn ranges(
    unit: &super::entry::Unit,
    entry: &gimli::DebuggingInformationEntry<super::Reader>,
) -> Result<Vec<gimli::Range>> {
    let mut ranges = unit.sections.die_ranges(&unit.own, entry)?;
    Ok(std::iter::from_fn(|| ranges.next().transpose()).collect::<gimli::Result<_>>()?)
}

fn holds(range: &gimli::Range, address: u64) -> bool {
    (range.begin..range.end).contains(&address)
}

impl Dwarf {
    fn function(&self, address: u64) -> Result<Option<Entry>> {
        let Some(unit) = self.unit_at(address)? else { return Ok(None) };
        let mut index = self.index.functions.borrow_mut();
        if let hash_map::Entry::Vacant(vacant) = index.entry(unit.number) {
            let (mut entries, mut functions) = (unit.own.entries(), Vec::new());
            while let Some(entry) = entries.next_dfs()? {
                if entry.tag() == dw::DW_TAG_subprogram {
                    functions.extend(
                        ranges(&unit, entry)?.into_iter().map(|range| (range, entry.offset())),
                    );
                }
            }
            vacant.insert(functions);
        }
        let found = index[&unit.number].iter().find(|(range, _)| holds(range, address));
        found.map(|&(_, offset)| unit.entry(offset)).transpose()
    }

    /// Those that are directly in a scope. An instance may lack some of its origin's, or reorder them.
    fn declared(&self, scope: &Entry, function: &Entry, moment: &Moment) -> Result<Vec<Variable>> {
        let is_variable =
            |it: &Entry| matches!(it.tag(), dw::DW_TAG_formal_parameter | dw::DW_TAG_variable);
        let origin = self.follow(scope, dw::DW_AT_abstract_origin)?;
        let originals = origin.map(|it| it.children()).transpose()?.unwrap_or_default();
        let mut entries: Vec<Entry> = originals.into_iter().filter(is_variable).collect();
        let places: rustc_hash::FxHashMap<_, _> = entries.iter().map(Entry::key).zip(0..).collect();
        for own in scope.children()?.into_iter().filter(is_variable) {
            match self.follow(&own, dw::DW_AT_abstract_origin)?.and_then(|it| places.get(&it.key()))
            {
                Some(&at) => entries[at] = own,
                None => entries.push(own),
            }
        }
        let mut variables = Vec::new();
        for entry in entries {
            let Some(type_id) = self.type_of(&entry)? else { continue };
            let role = match entry.tag() {
                dw::DW_TAG_variable => VariableRole::Local,
                _ if self
                    .with(&entry, dw::DW_AT_variable_parameter)?
                    .is(dw::DW_AT_variable_parameter) =>
                {
                    VariableRole::Result
                }
                _ => VariableRole::Argument,
            };
            let (name, place) =
                (self.with(&entry, dw::DW_AT_name)?.name()?, moment.place(&entry, function));
            variables.push(Variable { name, type_id, place: place.unwrap_or_default(), role });
        }
        Ok(variables)
    }

    /// At a function's entry its arguments, or with `on_return` its results. Elsewhere, all that is in
    /// scope, innermost first. `None` if the function is not described.
    pub fn variables(&self, moment: &Moment, on_return: bool) -> Result<Option<Vec<Variable>>> {
        let Some(function) = self.function(moment.address)? else { return Ok(None) };
        let mut variables = self.declared(&function, &function, moment)?;
        if moment.prologue.is_none() && !on_return {
            return self.with_inner(variables, &function, moment).map(Some);
        }
        if moment.is_go {
            let is_generic = self.with(&function, dw::DW_AT_name)?.name()?.contains('[');
            go_abi::assign(self, &mut variables, is_generic, moment.convention)?;
        } else if let Some(type_id) = self.type_of(&function)? {
            let place = match self.form(type_id)? {
                Form::Integer(_) | Form::Character(_) | Form::Pointer(_) => {
                    Place::value(Root::Result)
                }
                _ => Place::default(),
            };
            variables.push(Variable {
                name: "ret".into(),
                type_id,
                place,
                role: VariableRole::Result,
            });
        }
        let wanted = if on_return { VariableRole::Result } else { VariableRole::Argument };
        variables.retain(|variable| variable.role == wanted);
        Ok(Some(variables))
    }

    fn with_inner(
        &self,
        mut variables: Vec<Variable>,
        function: &Entry,
        moment: &Moment,
    ) -> Result<Vec<Variable>> {
        let mut scope = function.clone();
        for depth in 0.. {
            ensure!(depth < 4 * MAX_DEPTH, "blocks nest over {depth} deep");
            let is_around = |it: &Entry| {
                matches!(it.tag(), dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine)
                    && ranges(&it.unit, &it.own)
                        .is_ok_and(|all| all.iter().any(|it| holds(it, moment.address)))
            };
            let Some(inner) = scope.children()?.into_iter().find(is_around) else { break };
            // An inlined function does not see its caller's.
            variables.retain(|_| inner.tag() == dw::DW_TAG_lexical_block);
            variables.splice(..0, self.declared(&inner, function, moment)?);
            scope = inner;
        }
        Ok(variables)
    }
}
