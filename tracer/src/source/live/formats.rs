//! The formats of records that eBPF builds. They lack `common_flags` and `common_preempt_count`,
//! which a program cannot see.

use anyhow::Result;

use crate::event::{Probe, ProbeSite};
use crate::model::tracepoint::{Field, Format, Role, Shape, Target};

/// Format ids for probes start here, above those of any kernel.
const FIRST_PROBE_ID: u64 = 0x7000;

/// Arguments that are NUL-terminated inputs wherever they are character pointers.
const STRING_ARGUMENTS: [&str; 24] = [
    "filename",
    "pathname",
    "path",
    "oldname",
    "newname",
    "name",
    "from_pathname",
    "to_pathname",
    "dev_name",
    "dir_name",
    "type",
    "new_root",
    "put_old",
    "special",
    "specialfile",
    "u_name",
    "uname",
    "uargs",
    "name_user",
    "_type",
    "_description",
    "_fs_name",
    "_key",
    "library",
];

fn is_known(field: &Field) -> bool {
    !field.common || field.role == Role::Header
}

/// The arguments of a system call whose strings the kernel's own format lacks.
fn missing_strings(format: &Format) -> Vec<&Field> {
    // These take a length, and a name with no NUL.
    let counted = format.name.ends_with("hostname") || format.name.ends_with("domainname");
    let has_own = format.fields.iter().any(|field| field.argument().is_some());
    if format.system != "syscalls" || counted || has_own {
        return Vec::new();
    }
    let is_string = |field: &&Field| {
        matches!(field.c_type.as_str(), "const char *" | "char *")
            && STRING_ARGUMENTS.contains(&field.name.as_str())
    };
    format.fields.iter().filter(is_string).collect()
}

pub fn has_strings(format: &Format) -> bool {
    format.fields.iter().any(|field| field.role == Role::String)
        || !missing_strings(format).is_empty()
}

/// A tracepoint's format as relayed. A system call gets its strings in the form that recent kernels
/// give them.
pub fn relayed(format: &Format) -> Result<Format> {
    let mut fields: Vec<Field> =
        format.fields.iter().filter(|field| is_known(field)).cloned().collect();
    let mut print_fmt = format.print_fmt.clone();
    for (index, argument) in missing_strings(format).into_iter().enumerate() {
        let (name, offset) = (format!("__{}_val", argument.name), format.fixed_size() + 4 * index);
        fields.push(Field::new(
            "char",
            &name,
            offset,
            4,
            false,
            Shape::Dynamic { relative: false },
        ));
        if let Some((text, values)) = print_fmt.split_once("\", (") {
            print_fmt =
                format!("{text} {}=\\\"%s\\\"\", ({values}, __get_str({name})", argument.name);
        }
    }
    format.with_fields(&fields, &print_fmt)
}

/// The format of the `index`th event, which is a probe. Its offsets are fixed in the eBPF program.
pub fn of_probe(probe: &Probe, index: usize) -> Result<Format> {
    let scalar = |c_type, name: &str, offset, size, signed| {
        Field::new(c_type, name, offset, size, signed, Shape::Scalar)
    };
    let names: Vec<String> = match probe.on_return {
        true => vec!["ret".into()],
        false => (0..6).map(|index| format!("arg{index}")).collect(),
    };
    let mut fields = vec![
        scalar("unsigned short", "common_type", 0, 2, false),
        scalar("int", "common_pid", 4, 4, true),
        scalar("void *", "sp", 8, 8, false),
    ];
    fields.extend(
        names.iter().enumerate().map(|(at, name)| scalar("long", name, 16 + 8 * at, 8, true)),
    );
    if probe.is_go {
        let end = 16 + 8 * names.len();
        fields.push(scalar("void *", "goroutine", end, 8, false));
        fields.push(scalar("unsigned long", "stack_depth", end + 8, 8, false));
    }
    let text: Vec<String> = names.iter().map(|name| format!("{name}=%ld")).collect();
    let values: String = names.iter().map(|name| format!(", REC->{name}")).collect();
    let system = match (&probe.site, probe.on_return) {
        (ProbeSite::Kernel, false) => "kprobe",
        (ProbeSite::Kernel, true) => "kretprobe",
        (ProbeSite::User { .. }, false) => "uprobe",
        (ProbeSite::User { .. }, true) => "uretprobe",
    };
    let name = probe.function.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let print_fmt = format!("\"{}\"{values}", text.join(" "));
    Format::made_up(system, &name, FIRST_PROBE_ID + index as u64, &fields, &print_fmt, Target::HOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernels_rename_gains_both_strings() {
        let text = "name: sys_enter_rename\nID: 9\nformat:\n\
            \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
            \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n\n\
            \tfield:const char * oldname;\toffset:16;\tsize:8;\tsigned:0;\n\
            \tfield:const char * newname;\toffset:24;\tsize:8;\tsigned:0;\n\n\
            print fmt: \"%lx %lx\", ((long)(REC->oldname)), ((long)(REC->newname))\n";
        let format = relayed(&Format::parse("syscalls", text, Target::HOST).unwrap()).unwrap();
        assert!(format.field("common_flags").is_none());
        let string = format.field("__newname_val").unwrap();
        assert_eq!((string.offset, string.role), (36, Role::String));
        assert!(format.print_fmt.starts_with(r#""%lx %lx oldname=\"%s\" newname=\"%s\"", ("#));
        assert!(format.print_fmt.ends_with("__get_str(__oldname_val), __get_str(__newname_val)"));
    }
}
