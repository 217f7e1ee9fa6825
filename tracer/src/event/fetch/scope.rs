//! The names that an expression can start from, where an event fires.

use anyhow::{Context, Result};

use crate::binary::kernel_types::KernelTypes;
use crate::binary::probed::ProbedBinary;
use crate::binary::types::{TypeId, Types, Variable, VariableRole};
use crate::event::probe::{Probe, ProbePoint};
use crate::model::access::{Access, Piece, Place, Root, Step};
use crate::model::tracepoint::signature::Argument;
use crate::model::tracepoint::{Field, Format, Int, Kind};

/// The most arguments that go by their number.
const MAX_NUMBERED: usize = 16;
const REGISTER: Type = Type::Integer(Int { size: 8, signed: true });

#[derive(Clone, Debug)]
pub enum Type {
    Described(TypeId),
    Integer(Int),
    Character,
    Pointer(Option<Box<Type>>),
    /// A pointer by its name in C, which is looked up once it is followed.
    Named(String),
    /// What `+8(EXPR)` gives.
    Memory,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub place: Place,
    pub own_type: Type,
    /// For a bit-field.
    pub bits: Option<u8>,
}

pub struct Scope<'a> {
    /// Or why there are none.
    pub types: Result<&'a dyn Types, String>,
    /// The event's own fields, and the arguments that go by their number.
    pub own: Vec<(String, Value)>,
    pub declared: Result<Vec<Variable>, String>,
    pub is_go: bool,
}

impl Value {
    pub fn new(place: Place, own_type: Type) -> Self {
        Self { place, own_type, bits: None }
    }

    pub fn of(variable: &Variable) -> Self {
        Self::new(variable.place.clone(), Type::Described(variable.type_id))
    }
}

fn numbered(values: impl Iterator<Item = Value>) -> Vec<(String, Value)> {
    values.enumerate().map(|(at, value)| (format!("arg{at}"), value)).collect()
}

/// `result` for a return. Else those in `registers`, and then those that are above `stack`.
fn words(
    probe: &Probe,
    registers: impl Iterator<Item = Root>,
    stack: Option<Access>,
) -> Vec<(String, Value)> {
    if probe.on_return {
        return vec![("ret".into(), Value::new(Place::value(Root::Result), REGISTER))];
    }
    let above = (0..).map_while(|at| Some(Place::at(stack.clone()?.then(Step::Add(8 * at)))));
    numbered(
        registers
            .map(Place::value)
            .chain(above)
            .take(MAX_NUMBERED)
            .map(|it| Value::new(it, REGISTER)),
    )
}

impl<'a> Scope<'a> {
    pub fn of_user(binary: &'a ProbedBinary, probe: &Probe, point: &ProbePoint) -> Self {
        let dwarf = binary
            .dwarf()
            .and_then(|it| it.context("its file has no DWARF, and no debug file was found"));
        let dwarf = dwarf.map_err(|why| format!("{why:#}"));
        let declared = dwarf.clone().and_then(|dwarf| {
            let moment =
                binary.moment(point.address, point.probed, point.is_entry || probe.on_return);
            let variables = dwarf
                .variables(&moment, probe.on_return)
                .map_err(|why| format!("its DWARF is damaged: {why:#}"));
            variables?.ok_or_else(|| "the DWARF of its file does not describe it".into())
        });
        let convention = binary.convention;
        let own = if probe.is_static {
            numbered(
                point
                    .arguments
                    .iter()
                    .map(|(int, place)| Value::new(place.clone(), Type::Integer(*int))),
            )
        } else {
            let registers = if probe.is_go {
                convention.go_arguments
            } else {
                &convention.arguments[..convention.arguments.len().min(8)]
            };
            let stack = Access::from(Root::Register(convention.stack_pointer))
                .then(Step::Add(convention.pushed));
            words(
                probe,
                registers.iter().map(|&it| Root::Register(it)),
                (point.is_entry && !probe.is_go).then_some(stack),
            )
        };
        Self { types: dwarf.map(|it| it as _), own, declared, is_go: probe.is_go }
    }

    pub fn of_kernel(types: &'a Result<KernelTypes<'a>>, probe: &Probe) -> Self {
        let types = types.as_ref().map_err(|why| format!("{why:#}"));
        let declared = types.clone().and_then(|types| {
            let function = types.function(&probe.function).filter(|_| probe.points.len() == 1);
            let function = function.ok_or(
                "the kernel's BTF does not describe it, or it has several functions of that name",
            )?;
            types.variables(function, probe.on_return).map_err(|why| format!("{why:#}"))
        });
        Self {
            types: types.map(|it| it as _),
            own: words(probe, (0..6).map(Root::Argument), None),
            declared,
            is_go: false,
        }
    }

    /// A system call's exit also has the arguments of its `enter`, which are still in their registers.
    pub fn of_tracepoint(
        types: &'a Result<KernelTypes<'a>>,
        format: &Format,
        enter: Option<&Format>,
    ) -> Self {
        let value = |field: &Field, root| {
            let own_type = match field.kind {
                Kind::Integer(int) => Type::Integer(int),
                Kind::Pointer(_) if field.c_type.contains('*') => Type::Named(field.c_type.clone()),
                Kind::Pointer(_) => Type::Pointer(None),
                _ => return None,
            };
            let piece = Piece {
                bytes: 0..field.size as u64,
                access: Access::from(root),
                is_in_memory: false,
            };
            Some((field.name.clone(), Value::new(vec![piece].into(), own_type)))
        };
        let elements = format.visible_fields().flat_map(|field| (0..).map_while(|at| field.at(at)));
        let fields =
            format.visible_fields().cloned().chain(elements).filter_map(|field| match enter {
                Some(_) => value(&field, Root::Result).filter(|_| field.name == "ret"),
                None => value(
                    &field,
                    Root::Field { offset: field.offset as u16, size: field.size as u8 },
                ),
            });
        let arguments = enter.into_iter().flat_map(Format::arguments).zip(0..6);
        let mut own: Vec<_> = fields
            .chain(arguments.filter_map(|((field, _), at)| value(field, Root::Argument(at))))
            .collect();
        let call = enter.or(Some(format).filter(|it| it.is_syscall()));
        let arguments = call
            .into_iter()
            .flat_map(Format::arguments)
            .filter_map(|(field, _)| own.iter().find(|it| it.0 == field.name));
        own.extend(numbered(arguments.map(|it| it.1.clone())));
        let types = types.as_ref().map(|it| it as _).map_err(|why| format!("{why:#}"));
        Self { types, own, declared: Ok(Vec::new()), is_go: false }
    }

    /// A register has the type of what is declared to be in it.
    pub fn find(&self, name: &str) -> Option<Value> {
        let mut declared = self.declared.iter().flatten();
        let Some((_, own)) = self.own.iter().find(|it| it.0 == name) else {
            return declared.find(|it| it.name == name).map(Value::of);
        };
        let is_there = |it: &&Variable| match (&own.own_type, it.place.pieces.first()) {
            (Type::Integer(Int { size: 8, .. }), Some(first)) if first.bytes.start == 0 => {
                let own = own.place.pieces.first();
                it.role == VariableRole::Result
                    || own.is_some_and(|it| {
                        (&it.access, it.is_in_memory) == (&first.access, first.is_in_memory)
                    })
            }
            _ => false,
        };
        Some(declared.find(is_there).map_or_else(|| own.clone(), Value::of))
    }
}

/// Whether a system call fills in what its argument of this name points to.
pub fn is_output(enter: &Format, name: &str) -> bool {
    let is_it = |(at, (field, _)): &(usize, (&Field, Argument))| {
        field.name == name || name == format!("arg{at}")
    };
    let found = enter.arguments().enumerate().find(is_it);
    matches!(found, Some((_, (_, Argument::Out(_) | Argument::Both(_) | Argument::Output))))
}
