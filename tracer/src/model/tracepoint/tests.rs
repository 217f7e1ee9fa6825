use std::sync::Arc;

use proptest::prelude::*;

use super::*;

const BIG_32: Target = Target { big_endian: true, long_size: 4 };

/// Fields are written as `declaration/offset/size/signed`.
fn format_for(target: Target, system: &str, fields: &[&str], print_fmt: &str) -> Format {
    let line = |field: &&str| {
        let mut parts = field.split('/');
        let declaration = parts.next().unwrap();
        let numbers = ["offset", "size", "signed"].iter().zip(parts);
        let numbers: String = numbers.map(|(key, number)| format!("\t{key}:{number};")).collect();
        format!("\tfield:{declaration};{numbers}\n")
    };
    let fields: String = fields.iter().map(line).collect();
    let text =
        format!("name: sys_enter_newuname\nID: 7\nformat:\n{fields}\nprint fmt: {print_fmt}\n");
    Format::parse(system, &text, target).unwrap()
}

fn format(fields: &[&str], print_fmt: &str) -> Format {
    format_for(Target::HOST, "test", fields, print_fmt)
}

fn values(format: &Format, raw: &[u8]) -> String {
    fn show(value: Value<'_>) -> String {
        match value {
            Value::Signed(number) => number.to_string(),
            Value::Unsigned(number) => number.to_string(),
            Value::Pointer(address) => format!("{address:#x}"),
            Value::Text(text) => format!("'{}'", text.escape_ascii()),
            Value::List(list) => format!("[{}]", list.map(show).collect::<Vec<_>>().join(",")),
        }
    }
    let values = format
        .visible_fields()
        .map(|field| field.value(raw, format.target).map_or("-".into(), show));
    values.collect::<Vec<_>>().join(" ")
}

struct OneSymbol;

impl KernelSymbols for OneSymbol {
    fn find(&mut self, address: u64) -> Option<(&str, u64)> {
        (0x100..0x200).contains(&address).then(|| ("schedule", address - 0x100))
    }
}

fn with_context(
    write: impl FnOnce(&mut DecodeContext<'_>, &mut Vec<u8>) -> bool,
) -> Option<String> {
    let mut context =
        DecodeContext { arch: Some(Arch::X86_64), buffers: false, symbols: Some(&mut OneSymbol) };
    let mut out = Vec::new();
    write(&mut context, &mut out).then(|| String::from_utf8_lossy(&out).into_owned())
}

fn printed(format: &Format, raw: &[u8]) -> Option<String> {
    with_context(|context, out| format.print(raw, context, out))
}

fn decoded(format: &Format, raw: &[u8]) -> String {
    let each = format.decoded().iter().filter_map(|decoded| {
        let text = with_context(|context, out| format.decode(decoded, raw, context, out))?;
        Some(format!("{}={text}", decoded.name))
    });
    each.collect::<Vec<_>>().join(";")
}

#[test]
fn every_layout_has_its_type() {
    let fields = [
        "int common_pid/0/4/1",
        "short s/4/2/1",
        "char comm[TASK_COMM_LEN]/6/2/1",
        "pair_t pairs[2]/8/4/1",
        "unsigned int shown/12/4/0",
        "__data_loc u16[] far/16/4/0",
        "__rel_loc char[] near/20/4/0",
        "__data_loc cpumask_t cpus/24/4/0",
        "__data_loc char[] outside/28/4/0",
        "struct odd odd/32/3/0",
        "char rest[]/35/0/0",
    ];
    let format = format(&fields, r#""%p", (void *)(long)REC->shown"#);
    let raw = b"....\xfe\xffab\xff\xff\x02\0\x10\0\0\0\x08\0\x04\0\x0b\0\x02\0\x20\0\x02\0\x20\0\x40\0\x05\x01\x03xyz";
    assert_eq!(values(&format, raw), "-2 'ab' [-1,2] 0x10 [65535,2] 'xy' [0,2,8] - [5,1,3] 'xyz'");
    let again = format.with_fields(&format.fields, &format.print_fmt).unwrap();
    assert_eq!(values(&again, raw), values(&format, raw));
}

#[test]
fn a_syscall_argument_is_read_as_it_is_declared() {
    let fields =
        ["int dfd/0/8/0", "const umode_t mode/0/8/0", "off_t at/0/8/0", "cap_user_data_t p/0/8/0"];
    let format = format_for(Target::HOST, "syscalls", &fields, "\"\"");
    let raw = 0xffff_ff9c_u64.to_le_bytes();
    assert_eq!(values(&format, &raw), "-100 65436 4294967196 0xffffff9c");
    assert_eq!(decoded(&format, &raw), "syscall=uname");
    let old = format_for(
        BIG_32,
        "syscalls",
        &["short s/0/4", "long l/0/4", "unsigned long a[1]/0/4"],
        "\"\"",
    );
    assert_eq!(values(&old, b"\xff\xff\xff\xfe"), "-2 -2 [4294967294]");
}

#[test]
fn a_syscall_string_is_right_or_left_out() {
    let show = |common: &str, argument: &str, data: &[u8]| {
        let fields = [
            common,
            &format!("const char * {argument}/0/8/0"),
            &format!("__data_loc char[] __{argument}_val/8/4/0"),
        ];
        let raw = [&[0; 8], &[12, 0, data.len() as u8, 0][..], data].concat();
        decoded(&format(&fields, "\"\""), &raw)
    };
    let (kernel, ours) = ("u8 common_flags/0/1/0", "int common_pid/0/4/1");
    assert_eq!(show(kernel, "path", "/é.c\0".as_bytes()), "path=/é.c");
    assert_eq!(show(kernel, "path", b"\0"), "path=");
    for damaged in [&b""[..], b"/cut...\0", b"/\xe2.\xac\0"] {
        assert_eq!(show(kernel, "path", damaged), "");
    }
    assert_eq!(show(ours, "path", b"/whole...\0"), "path=/whole...");
    assert_eq!(show(kernel, "buf", b"secret"), "");
}

#[test]
fn expressions_and_conversions_follow_the_kernel() {
    let fields = [
        "int i/0/4/1",
        "u32 u/0/4/0",
        "u8 b[16]/4/16/0",
        "unsigned long ip/20/8/0",
        "__data_loc char[] s/28/4/0",
    ];
    let raw = b"\xfe\xff\xff\xff\x02\0\x1f\x90\x7f\0\0\x01\0\0\0\0\0\0\0\x0b\x1a\x01\0\0\0\0\0\0\x20\0\x04\0abc\0";
    for (print_fmt, expected) in [
        (
            r#""%d %u %hhx %ld %lu", REC->i, REC->i, REC->i, REC->i, REC->u"#,
            "-2 4294967294 fe -2 4294967294",
        ),
        (r#""%d %d %d", REC->i < 0, REC->u < 0, REC->i < 0U"#, "1 0 0"),
        (r#""%d %x %d", REC->i >> 1, REC->u >> 28, 1 + 2 * 3 - -4 % 3"#, "-1 f 8"),
        (r#""%d %d %d", (u8)REC->i, (s8)(REC)->u, (gfp_t)~0 && !REC->b[1]"#, "254 -2 1"),
        (r#""%llx %llx %o", -1U + 0ULL, -1 + 0ULL, 010"#, "ffffffff ffffffffffffffff 10"),
        (
            r#""%#x|%#06x|%-4d|%4d|%04d|%+.3d|%%", 0, 10, 1, 2, -3, 4"#,
            "0x0|0x000a|1   |   2|-003|+004|%",
        ),
        (
            r#""%.*s|%5s|%c", 2, __get_str(s), __get_str(s) + 1, __get_str(s)[0] ? 'y' : 'n'"#,
            "ab|   bc|y",
        ),
        (r#""name="%s", of="%s"", __get_str(s), "a" "b""#, r#"name="abc", of="ab""#),
        (r#""\"%s\"" "\t", REC->i ? REC->u ? "a" : "b" : "c""#, "\"a\"\t"),
        (r#""%d", ({ int x = (REC->i); typeof(x) y = 5; x < y ? x : y; })"#, "-2"),
        (
            r#""%s", __print_flags(REC->b[2], "|", {3, "AB"}, {1, "A"}, {4, "C"}, {0, ((void *)0)})"#,
            "AB|C|0x18",
        ),
        (
            r#""%s %s", __print_symbolic(REC->i, {-2, "TWO"}, { }), __print_symbolic(7, {1, "A"})"#,
            "TWO 0x7",
        ),
        (
            r#""%s %s", __print_hex(REC->b, 3), __print_array(REC->b, sizeof(REC->b) / 8, sizeof(u16))"#,
            "02 00 1f {0x2,0x901f}",
        ),
        (
            r#""%pS %ps %pS %p", REC->ip, (void *)REC->ip, 9, REC->ip"#,
            "schedule+0x1a schedule 0x9 000000000000011a",
        ),
        (
            r#""%pISpc %pI4 %pM", REC->b, &REC->b[4], REC->b"#,
            "127.0.0.1:8080 127.0.0.1 02:00:1f:90:7f:00",
        ),
        (
            r#""%pI6c %pU", REC->b, REC->b"#,
            "200:1f90:7f00:1::b 02001f90-7f00-0001-0000-00000000000b",
        ),
        (
            r#""%*pbl %*pb %*phN", 40, REC->b, 36, REC->b, 2, REC->b"#,
            "1,16-20,28,31-38 f,901f0002 0200",
        ),
        (r#""%d %d %x", 1 / REC->b[1], REC->b[99], __fswab16(*(u16 *)REC->b)"#, "? ? 200"),
    ] {
        let format = format(&fields, print_fmt);
        assert_eq!(format.print_problem(), None, "{print_fmt}");
        assert_eq!(printed(&format, raw).unwrap(), expected);
    }
}

#[test]
fn decoded_holds_names_and_leaves_out_what_has_none() {
    let print_fmt = r#""%d,%d %s%s [%s] %ps %p %s", REC->dev >> 4, REC->dev & 15,
        REC->state & 3 ? __print_flags(REC->state & 3, "|", {1, "S"}, {2, "D"}) : "R", REC->state & 4 ? "+" : "",
        __print_symbolic(REC->vec, {3, "NET_RX"}), REC->ip, vmemmap_base + REC->vec, REC->why"#;
    let fields = [
        "u8 dev/0/1/0",
        "u8 state/1/1/0",
        "u8 vec/2/1/0",
        "u16 ip/3/2/0",
        "const char * why/5/1/0",
    ];
    let mut format = format(&fields, print_fmt);
    format.strings = Arc::new(KernelStrings::parse(b"0x9 : \"Start\"\nnoise\n"));
    assert_eq!(format.strings.text(), "0x9 : \"Start\"\n");
    assert_eq!(
        decoded(&format, &[0x81, 4, 3, 0, 1, 9]),
        "state=R+;vec=NET_RX;ip=schedule;why=Start;dev=8,1"
    );
    assert_eq!(decoded(&format, &[0, 3, 4, 0, 9, 8]), "state=S|D;dev=0,0");
    assert_eq!(format.print_problem(), Some("the value of `vmemmap_base` is not known"));
    assert_eq!(printed(&format, &[0; 6]), None);
    assert_eq!(format.constants("vec", None), [("NET_RX".into(), 3)]);
    assert_eq!(
        format.constants("state", None),
        [("S".into(), 1), ("D".into(), 2), ("R".into(), 0)]
    );
    assert_eq!(format.tables()[0].delimiter.as_deref(), Some("|"));
}

#[test]
fn enumerators_get_their_values_in_the_text() {
    let format = format(
        &["int X/0/4/1"],
        r#""OPEN %s", __print_symbolic(REC->X, { OPEN, "OPEN" }, { BAD, "BAD" })"#,
    );
    assert_eq!(format.unknown_constants(), ["OPEN", "BAD"]);
    let format = format.with_constants(|name| Some(if name == "BAD" { -1 } else { 1 })).unwrap();
    let stored = Format::parse("test", &format.text, Target::HOST).unwrap();
    assert_eq!(printed(&stored, &[255; 4]).unwrap(), "OPEN BAD");
}

#[test]
fn limits_cost_only_the_print_format() {
    let doubling: String = (0..60).map(|at| format!("int v{} = v{at} + v{at};", at + 1)).collect();
    for (argument, problem) in [
        (format!("{}1{}", "(".repeat(5000), ")".repeat(5000)), "nests deeper"),
        ("1|2^3&4==5<6<<7+8*(".repeat(100) + "1" + &")".repeat(100), "nests deeper"),
        ("-".repeat(5000) + "1", "nests deeper"),
        ("1 ? 1 : ".repeat(5000) + "1", "nests deeper"),
        ("REC->i + ".repeat(5000) + "1", "more than 256 operations"),
        (format!("({{ int v0 = REC->i; {doubling} v60; }})"), "more than 256 operations"),
    ] {
        let format = format(&["int i/0/4/1"], &format!("\"%d\", {argument}"));
        assert!(format.print_problem().unwrap().contains(problem), "{:?}", format.print_problem());
        assert_eq!(values(&format, &[1, 0, 0, 0]), "1");
    }
    let fields = "\tfield:int i;\toffset:0;\tsize:4;\n".repeat(513);
    let error =
        Format::parse("test", &format!("name: a\nID: 1\n{fields}"), Target::HOST).unwrap_err();
    assert_eq!(error.to_string(), "the format has more than 512 fields");
}

fn argument() -> impl Strategy<Value = String> {
    let leaves = [
        "REC->i",
        "REC->b",
        "REC->p",
        "__get_str(s)",
        "&REC->i",
        "0",
        "-1",
        "64",
        "1ULL << 63",
        "\"a\"",
        ")",
        "X",
    ];
    let forms = [
        "(A / B)",
        "(A % B)",
        "(A << B)",
        "(A + B)",
        "(A && B)",
        "A[B]",
        "(A ? B : A)",
        "*(u64 *)A",
        "(s8)A",
        "sizeof(A)",
        "__print_hex(A, B)",
        "__print_array(A, B, 8)",
        "__print_flags(A, \"|\", {B, \"b\"})",
        "({ long v = A; v * B; })",
    ];
    prop::sample::select(leaves.to_vec()).prop_map(String::from).prop_recursive(
        3,
        8,
        2,
        move |inner| {
            (prop::sample::select(forms.to_vec()), inner.clone(), inner)
                .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn a_format_without_a_problem_prints_any_record(
        style in prop::sample::select(vec!["lld", "s", "c", "pS", "pISpc", "pbl", "pb", "ph", "pU", "pe", "pa"]),
        (width, value) in (argument(), argument()),
        raw in prop::collection::vec(prop_oneof![0..20_u8, any::<u8>()], 0..40),
        target in prop::sample::select(vec![Target::HOST, BIG_32]),
    ) {
        let fields = ["int i/0/4/1", "u8 b[16]/4/16/0", "void * p/0/8/0", "__data_loc char[] s/4/4/0"];
        let format = format_for(target, "test", &fields, &format!("\"%*{style}\", {width}, {value}"));
        prop_assert_eq!(printed(&format, &raw).is_some(), format.print_problem().is_none());
        decoded(&format, &raw);
        values(&format, &raw);
    }
}
