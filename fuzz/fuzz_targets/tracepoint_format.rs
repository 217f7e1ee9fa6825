//! A tracefs format, then a NUL, then a record for its fields and its print format.
#![no_main]

use ptrace_live::internal::model::tracepoint::{Arch, DecodeContext, Format, Target, Value};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, raw) = ptrace_live_fuzz::split(input);
    let system = ["demo", "syscalls", "raw_syscalls"][input.len() % 3];
    let target = [Target::HOST, Target { big_endian: true, long_size: 4 }][input.len() % 2];
    let Ok(format) = Format::parse(system, &text, target) else { return };
    for field in format.visible_fields() {
        if let Some(Value::List(list)) = field.value(raw, target) {
            list.count();
        }
        format.constants(&field.name, Arch::host());
    }
    let mut context = DecodeContext { arch: Arch::host(), buffers: true, symbols: None };
    let mut out = Vec::new();
    format.print(raw, &mut context, &mut out);
    for decoded in format.decoded() {
        format.decode(decoded, raw, &mut context, &mut out);
    }
    format.tables();
});
