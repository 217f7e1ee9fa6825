//! An event's fetches, and the format of the record that they fill. That lacks `common_flags` and
//! `common_preempt_count`, which a program cannot see.

use anyhow::{Context, Result};

use super::{
    Act, Append, CapturePlan, Data, Details, Fetch, Frames, Hook, ProbePlace, Source, Then, Wanted,
};
use crate::event::{Probe, ProbeSite};
use crate::model::access::Fetched;
use crate::model::tracepoint::signature::Argument;
use crate::model::tracepoint::{Field, Format, Role, Shape, Target};
use crate::query::involving;

/// Format ids for probes start here, above those of any kernel.
const FIRST_PROBE_ID: u64 = 0x7000;
/// The bytes of the common fields.
const COMMON: u16 = 8;

fn is_text(argument: Argument) -> bool {
    matches!(argument, Argument::Text | Argument::Program)
}

/// Whether eBPF would add anything to a system call's numbers.
pub fn points_to_memory(format: &Format) -> bool {
    let is_struct = |it| matches!(it, Argument::In(_) | Argument::Out(_) | Argument::Both(_));
    format.fields.iter().any(|field| field.role == Role::String)
        || format.arguments().any(|(_, argument)| is_text(argument) || is_struct(argument))
}

/// A system call gets its strings in the form that recent kernels give them.
fn relayed(format: &Format) -> Result<Format> {
    let is_known = |field: &&Field| !field.common || field.role == Role::Header;
    let mut fields: Vec<Field> = format.fields.iter().filter(is_known).cloned().collect();
    let (mut print_fmt, mut end) = (format.print_fmt.clone(), format.fixed_size());
    for (argument, _) in format.arguments().filter(|&(_, argument)| is_text(argument)) {
        let name = format!("__{}_val", argument.name);
        if format.field(&name).is_some() {
            continue;
        }
        fields.push(Field::new("char", &name, end, 4, false, Shape::Dynamic { relative: false }));
        end += 4;
        if let Some((text, values)) = print_fmt.split_once("\", (") {
            print_fmt =
                format!("{text} {}=\\\"%s\\\"\", ({values}, __get_str({name})", argument.name);
        }
    }
    format.with_fields(&fields, &print_fmt)
}

fn appends(format: &Format, buffers: bool) -> Vec<Append> {
    let arguments: Vec<_> = format.arguments().collect();
    let offset = |index: usize| Some(arguments.get(index)?.0.offset as u16);
    let of_argument = |field: &Field| {
        let index = arguments.iter().position(|(it, _)| Some(&*it.name) == field.argument())?;
        let pointer = offset(index)?;
        match arguments[index].1 {
            Argument::Program => {
                Some(Data::Program { pointer, directory: index.checked_sub(1).and_then(offset) })
            }
            Argument::Input if buffers => Some(Data::Bytes { pointer, length: offset(index + 1)? }),
            _ => (field.role == Role::String).then_some(Data::Text { pointer }),
        }
    };
    let append = |field: &Field| {
        let Shape::Dynamic { relative } = field.shape else { return None };
        let data = match format.syscall() {
            Some(_) => of_argument(field).unwrap_or(Data::Nothing),
            None => Data::Record { relative },
        };
        Some(Append { offset: field.offset as u16, data })
    };
    format.fields.iter().filter_map(append).collect()
}

impl CapturePlan {
    fn emitting(hook: Hook, format: &Format, fetches: Vec<Fetch>, buffers: bool) -> Self {
        let (size, appends) = (format.fixed_size() as u16, appends(format, buffers));
        Self { fetches, appends, ..Self::empty(hook, size) }
    }

    /// One that fetches nothing but the common fields.
    pub(super) fn empty(hook: Hook, size: u16) -> Self {
        Self {
            hook,
            size,
            fetches: Vec::new(),
            appends: Vec::new(),
            details: Details::default(),
            reads: Vec::new(),
            skipped_calls: Vec::new(),
            test: None,
            act: Act::Emit,
            then: Then::Send,
            frames: Frames::ALL,
            any_cpu: false,
            any_task: false,
        }
    }

    /// For an event that has no fields.
    pub fn of_sampling() -> Self {
        Self::empty(Hook::Sample, COMMON)
    }

    /// Adds any of the task's name, its cgroup and its exit code to the record, whose format this is.
    pub fn add_task_fields(&mut self, format: &Format, wanted: &[Source]) -> Result<Format> {
        let mut fields = format.fields.clone();
        for &source in wanted {
            let (c_type, name, size, shape) = match source {
                Source::Comm => ("char", Field::COMM, 16, Shape::Array),
                Source::ExitCode => ("int", Field::EXIT_CODE, 4, Shape::Scalar),
                _ => ("u64", Field::CGROUP, 8, Shape::Scalar),
            };
            let offset = self.size.next_multiple_of(8);
            fields.push(Field::new(c_type, name, offset.into(), size.into(), false, shape));
            self.fetches.push(Fetch { offset, size, source });
            self.size = offset + size;
        }
        format.with_fields(&fields, &format.print_fmt)
    }

    /// Copies a tracepoint's record. `buffers` also takes the data that a system call is given.
    pub fn of_tracepoint(own: &Format, buffers: bool) -> Result<(Self, Format)> {
        let format = relayed(own)?;
        // A system call's strings are not in the record that a program sees.
        let copied =
            own.fields.iter().filter(|it| own.syscall().is_none() || it.argument().is_none());
        let end = copied.map(|field| (field.offset + field.size) as u16).max().unwrap_or(0);
        let size = end.saturating_sub(COMMON);
        let fetch = Fetch { offset: COMMON, size, source: Source::Record(COMMON) };
        let hook = Hook::Tracepoint { subject: involving::subject(own).map(|it| it.offset as u16) };
        Ok((Self::emitting(hook, &format, vec![fetch], buffers), format))
    }

    /// Builds a record of `syscalls` or `raw_syscalls` from the task's registers.
    pub fn of_syscall(own: &Format, wanted: Wanted) -> Result<(Self, Format)> {
        let format = relayed(own)?;
        let number =
            format.fields.iter().find(|field| !field.common).context("it has no fields")?;
        let (offset, size) = (number.offset as u16, number.size as u16);
        let mut fetches = vec![Fetch { offset, size, source: Source::SyscallNumber }];
        let is_exit = format.name.starts_with("sys_exit");
        // `raw_syscalls` has its arguments in one array.
        let words =
            format.arguments().flat_map(|(it, _)| (it.offset..it.offset + it.size).step_by(8));
        fetches.extend(words.zip(0..6).map(|(offset, index)| Fetch {
            offset: offset as u16,
            size: 8,
            source: if is_exit { Source::Result } else { Source::Argument(index) },
        }));
        let hook = if is_exit { Hook::SyscallExit } else { Hook::SyscallEnter };
        let plan = Self::emitting(hook, &format, fetches, wanted.buffers);
        let (details, format) = Details::add_to(format, wanted)?;
        Ok((Self { details, size: format.fixed_size() as u16, ..plan }, format))
    }

    /// `index` is the event's. A register that has the name of a fetched field is left out.
    pub fn of_probe(probe: &Probe, fetched: &[Fetched], index: usize) -> Result<(Self, Format)> {
        let mut values: Vec<(String, Source)> = match probe.on_return {
            true => vec![("ret".into(), Source::Result)],
            false => (0..6).map(|index| (format!("arg{index}"), Source::Argument(index))).collect(),
        };
        values.retain(|(name, _)| !probe.is_static && fetched.iter().all(|it| it.name != *name));
        let mut words =
            Vec::from_iter((!probe.is_static).then_some(("void *", "sp", Source::StackPointer)));
        words.extend(values.iter().map(|(name, source)| ("long", name.as_str(), *source)));
        if probe.is_go {
            words.push(("void *", "goroutine", Source::Goroutine));
            words.push(("unsigned long", "stack_depth", Source::StackDepth));
        }
        let mut fields = vec![
            Field::new("unsigned short", "common_type", 0, 2, false, Shape::Scalar),
            Field::new("int", "common_pid", 4, 4, true, Shape::Scalar),
        ];
        let mut fetches = Vec::new();
        for (offset, (c_type, name, source)) in (COMMON..).step_by(8).zip(words) {
            fields.push(Field::new(
                c_type,
                name,
                offset.into(),
                8,
                c_type == "long",
                Shape::Scalar,
            ));
            fetches.push(Fetch { offset, size: 8, source });
        }

        let text: Vec<String> = values.iter().map(|(name, _)| format!("{name}=%ld")).collect();
        let printed: String = values.iter().map(|(name, _)| format!(", REC->{name}")).collect();
        let print_fmt = format!("\"{}\"{printed}", text.join(" "));
        let is_user = probe.site != ProbeSite::Kernel;
        let system = match (probe.is_static, is_user, probe.on_return) {
            (true, ..) => "usdt",
            (_, true, false) => "uprobe",
            (_, true, true) => "uretprobe",
            (_, false, false) => "kprobe",
            (_, false, true) => "kretprobe",
        };
        let name = probe.function.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let id = FIRST_PROBE_ID + index as u64;
        let format = Format::made_up(system, &name, id, &fields, &print_fmt, Target::HOST)?;
        let place = if probe.on_return { ProbePlace::Returned } else { ProbePlace::Entry };
        let hook = Hook::Probe { is_user, is_go: probe.is_go, hides_caller: false, place };
        Ok((Self::emitting(hook, &format, fetches, false), format))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernels_rename_gains_both_strings() {
        let text = "name: sys_enter_rename\nID: 9\nformat:\n\
            \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
            \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n\n\
            \tfield:int __syscall_nr;\toffset:8;\tsize:4;\tsigned:1;\n\
            \tfield:const char * oldname;\toffset:16;\tsize:8;\tsigned:0;\n\
            \tfield:const char * newname;\toffset:24;\tsize:8;\tsigned:0;\n\n\
            print fmt: \"%lx %lx\", ((long)(REC->oldname)), ((long)(REC->newname))\n";
        let own = Format::parse("syscalls", text, Target::HOST).unwrap();
        let (plan, format) = CapturePlan::of_syscall(&own, Wanted::default()).unwrap();
        assert_eq!(plan.source_of(24, 8), Some(Source::Argument(1)));
        assert_eq!(plan.appends[1], Append { offset: 36, data: Data::Text { pointer: 24 } });
        assert!(format.field("common_flags").is_none());
        let string = format.field("__newname_val").unwrap();
        assert_eq!((string.offset, string.role), (36, Role::String));
        assert!(format.print_fmt.starts_with(r#""%lx %lx oldname=\"%s\" newname=\"%s\"", ("#));
        assert!(format.print_fmt.ends_with("__get_str(__oldname_val), __get_str(__newname_val)"));
    }
}
