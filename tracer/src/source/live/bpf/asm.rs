//! A small assembler for eBPF, with labels. Maps and functions go by name until they are linked.

use std::fmt;

/// `R0` has results, `R1` to `R5` have arguments and do not survive a call, and `R10` is the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u8);

pub const R0: Reg = Reg(0);
pub const R1: Reg = Reg(1);
pub const R2: Reg = Reg(2);
pub const R3: Reg = Reg(3);
pub const R4: Reg = Reg(4);
pub const R5: Reg = Reg(5);

/// An address: a register and an offset.
#[derive(Clone, Copy, Debug)]
pub struct At(pub Reg, pub i16);

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Reg(Reg),
    Number(i32),
    /// Only as an argument of a call.
    Address(At),
    Map(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub(super) usize);

macro_rules! operators {
    ($($(#[$doc:meta])* $type:ident { $($name:ident = $code:literal $text:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $type { $($name = $code,)* }

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$name => $text,)* })
            }
        }
    )*};
}

operators! {
    /// On 64 bits.
    Alu {
        Add = 0x00 "+=",
        Sub = 0x10 "-=",
        Times = 0x20 "*=",
        Or = 0x40 "|=",
        And = 0x50 "&=",
        Left = 0x60 "<<=",
        Right = 0x70 ">>=",
        Xor = 0xa0 "^=",
        Move = 0xb0 "=",
        SignedRight = 0xc0 "s>>=",
    }
    Cond {
        Eq = 0x10 "==",
        Gt = 0x20 ">",
        Ge = 0x30 ">=",
        Shares = 0x40 "&",
        Ne = 0x50 "!=",
        SignedGt = 0x60 "s>",
        Lt = 0xa0 "<",
        SignedLt = 0xc0 "s<",
    }
    /// The kernel's, by their numbers in `linux/bpf.h`.
    Helper {
        Lookup = 1 "bpf_map_lookup_elem",
        Delete = 3 "bpf_map_delete_elem",
        Now = 5 "bpf_ktime_get_ns",
        Cpu = 8 "bpf_get_smp_processor_id",
        TailCall = 12 "bpf_tail_call",
        GidAndUid = 15 "bpf_get_current_uid_gid",
        TaskAddress = 35 "bpf_get_current_task",
        InCgroup = 37 "bpf_current_task_under_cgroup",
        CopyUser = 112 "bpf_probe_read_user",
        Copy = 113 "bpf_probe_read_kernel",
        CopyUserString = 114 "bpf_probe_read_user_str",
        Write = 127 "bpf_seq_write",
        TaskStack = 141 "bpf_get_task_stack",
        FaultIn = 148 "bpf_copy_from_user",
        Task = 158 "bpf_get_current_task_btf",
        ForEach = 164 "bpf_for_each_map_elem",
        FunctionAddress = 173 "bpf_get_func_ip",
        Cookie = 174 "bpf_get_attach_cookie",
        UserRegisters = 175 "bpf_task_pt_regs",
        FunctionArgument = 183 "bpf_get_func_arg",
        FunctionResult = 184 "bpf_get_func_ret",
    }
}

/// Sizes are 1, 2, 4 or 8.
#[derive(Clone, Debug)]
pub enum Op {
    Alu(Reg, Alu, Operand),
    Wide(Reg, u64),
    /// The address of a byte of an array that has one element.
    Value(Reg, &'static str, u32),
    Load(Reg, u8, At),
    Store(At, u8, Operand),
    Branch(Reg, Cond, Operand, Label),
    Goto(Label),
    Helper(Helper),
    /// A function of the same program, or of the library.
    Call(String),
    Exit,
    Label(Label),
    Note(String),
}

/// What the linker is to put in an instruction.
pub enum Reference<'a> {
    Map(&'a str),
    Value(&'a str, u32),
    Call(&'a str),
}

/// Instructions, and what some of them refer to.
pub type Assembled<'a> = (Vec<u64>, Vec<(usize, Reference<'a>)>);

pub struct Function {
    pub name: String,
    pub(super) ops: Vec<Op>,
    pub(super) labels: usize,
}

pub const fn instruction(code: u8, to: u8, from: u8, offset: i16, constant: i32) -> u64 {
    let registers = (to | from << 4) as u64;
    code as u64 | registers << 8 | (offset as u16 as u64) << 16 | (constant as u32 as u64) << 32
}

impl Reg {
    pub fn at(self, offset: impl Into<u64>) -> At {
        At(self, 0).plus(offset)
    }
}

impl At {
    /// An offset that is too large becomes one that the verifier refuses.
    pub fn plus(self, offset: impl Into<u64>) -> Self {
        Self(self.0, self.1.saturating_add(offset.into().try_into().unwrap_or(i16::MAX)))
    }
}

impl From<Reg> for Operand {
    fn from(register: Reg) -> Self {
        Self::Reg(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

impl From<At> for Operand {
    fn from(address: At) -> Self {
        Self::Address(address)
    }
}

impl Function {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ops: Vec::new(), labels: 0 }
    }

    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// A new one, to be [placed](Self::place) after all that jumps to it.
    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.push(Op::Label(label));
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.push(Op::Note(text.into()));
    }

    pub fn alu(&mut self, to: Reg, alu: Alu, from: impl Into<Operand>) {
        self.push(Op::Alu(to, alu, from.into()));
    }

    pub fn set(&mut self, to: Reg, from: impl Into<Operand>) {
        match from.into() {
            Operand::Reg(from) if from == to => {}
            Operand::Address(At(base, offset)) => {
                self.set(to, base);
                self.alu(to, Alu::Add, i32::from(offset));
            }
            from => self.alu(to, Alu::Move, from),
        }
    }

    /// A number as an operand: in `spare` if it does not fit an instruction.
    pub fn number(&mut self, value: u64, spare: Reg) -> Operand {
        i32::try_from(value as i64).map(Operand::Number).unwrap_or_else(|_| {
            self.push(Op::Wide(spare, value));
            spare.into()
        })
    }

    pub fn load(&mut self, to: Reg, size: u8, from: At) {
        self.push(Op::Load(to, size, from));
    }

    pub fn store(&mut self, to: At, size: u8, from: impl Into<Operand>) {
        self.push(Op::Store(to, size, from.into()));
    }

    pub fn branch(&mut self, left: Reg, cond: Cond, right: impl Into<Operand>, to: Label) {
        self.push(Op::Branch(left, cond, right.into(), to));
    }

    pub fn goto(&mut self, to: Label) {
        self.push(Op::Goto(to));
    }

    /// An argument must not be a register that an earlier one replaces.
    fn arguments(&mut self, arguments: &[Operand]) {
        (1..).zip(arguments).for_each(|(register, &argument)| self.set(Reg(register), argument));
    }

    pub fn helper(&mut self, helper: Helper, arguments: &[Operand]) {
        self.arguments(arguments);
        self.push(Op::Helper(helper));
    }

    pub fn call(&mut self, function: &str, arguments: &[Operand]) {
        self.arguments(arguments);
        self.push(Op::Call(function.into()));
    }

    pub fn exit(&mut self, result: impl Into<Operand>) {
        self.set(R0, result);
        self.push(Op::Exit);
    }

    /// Removes what is never reached, which the kernel would refuse, and jumps to what follows.
    pub fn finish(mut self) -> Self {
        let (mut jumps, mut is_reached) = (vec![0; self.labels], true);
        let mut kept: Vec<Op> = Vec::new();
        for op in self.ops {
            if let Op::Label(label) = op {
                let last = kept.iter().rposition(|op| !matches!(op, Op::Label(_) | Op::Note(_)));
                if let Some(last) =
                    last.filter(|&at| matches!(kept[at], Op::Goto(to) if to == label))
                {
                    kept.remove(last);
                    (jumps[label.0], is_reached) = (jumps[label.0] - 1, true);
                }
                is_reached |= jumps[label.0] > 0;
                kept.extend((jumps[label.0] > 0).then_some(op));
            } else if is_reached {
                if let Op::Branch(.., to) | Op::Goto(to) = op {
                    jumps[to.0] += 1;
                }
                is_reached = !matches!(op, Op::Goto(_) | Op::Exit);
                kept.push(op);
            }
        }
        self.ops = kept;
        self
    }

    /// `None` if a jump is too far for eBPF.
    pub fn assemble(&self) -> Option<Assembled<'_>> {
        let (mut code, mut references) = (Vec::new(), Vec::new());
        let (mut places, mut jumps) = (vec![0; self.labels], Vec::new());
        let width = |size: u8| [0x10, 0x08, 0x00, 0x18][size.ilog2() as usize];
        let wide =
            |to: Reg, value: u64| [instruction(0x18, to.0, 0, 0, value as i32), value & !0 << 32];
        let with = |code: u8, to: Reg, operand: &Operand| match *operand {
            Operand::Reg(from) => Some(instruction(code | 0x08, to.0, from.0, 0, 0)),
            Operand::Number(number) => Some(instruction(code, to.0, 0, 0, number)),
            Operand::Address(_) | Operand::Map(_) => None,
        };
        for op in &self.ops {
            let at = code.len();
            match op {
                Op::Alu(to, _, Operand::Map(map)) => {
                    references.push((at, Reference::Map(map)));
                    code.extend(wide(*to, 0));
                }
                Op::Alu(to, alu, from) => code.push(with(*alu as u8 | 0x07, *to, from)?),
                Op::Wide(to, value) => code.extend(wide(*to, *value)),
                Op::Value(to, map, offset) => {
                    references.push((at, Reference::Value(map, *offset)));
                    code.extend(wide(*to, 0));
                }
                Op::Load(to, size, At(base, offset)) => {
                    code.push(instruction(0x61 | width(*size), to.0, base.0, *offset, 0));
                }
                Op::Store(At(base, offset), size, from) => code.push(match *from {
                    Operand::Reg(from) => {
                        instruction(0x63 | width(*size), base.0, from.0, *offset, 0)
                    }
                    _ => with(0x62 | width(*size), *base, from)? | instruction(0, 0, 0, *offset, 0),
                }),
                Op::Branch(left, cond, right, to) => {
                    jumps.push((at, to));
                    code.push(with(*cond as u8 | 0x05, *left, right)?);
                }
                Op::Goto(to) => {
                    jumps.push((at, to));
                    code.push(instruction(0x05, 0, 0, 0, 0));
                }
                Op::Helper(helper) => code.push(instruction(0x85, 0, 0, 0, *helper as i32)),
                Op::Call(function) => {
                    references.push((at, Reference::Call(function)));
                    code.push(instruction(0x85, 0, 1, 0, 0));
                }
                Op::Exit => code.push(instruction(0x95, 0, 0, 0, 0)),
                Op::Label(label) => places[label.0] = at,
                Op::Note(_) => {}
            }
        }
        for (at, to) in jumps {
            let distance = places[to.0].checked_sub(at + 1)?.try_into().ok()?;
            code[at] |= instruction(0, 0, 0, distance, 0);
        }
        Some((code, references))
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reg(Reg(number)) => write!(formatter, "r{number}"),
            Self::Number(number) => write!(formatter, "{number}"),
            Self::Address(At(Reg(base), offset)) => write!(formatter, "r{base}{offset:+}"),
            Self::Map(name) => formatter.write_str(name),
        }
    }
}

/// In the syntax of the kernel's verifier, but with names.
impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = |size: &u8, at: &At| format!("*(u{} *)({})", 8 * size, Operand::from(*at));
        write!(out, "{}:", self.name)?;
        self.ops.iter().try_for_each(|op| match op {
            Op::Alu(Reg(to), alu, from) => write!(out, "\n    r{to} {alu} {from}"),
            Op::Wide(Reg(to), value) => write!(out, "\n    r{to} = {value:#x}"),
            Op::Value(Reg(to), map, offset) => write!(out, "\n    r{to} = &{map}[{offset}]"),
            Op::Load(Reg(to), size, from) => write!(out, "\n    r{to} = {}", memory(size, from)),
            Op::Store(to, size, from) => write!(out, "\n    {} = {from}", memory(size, to)),
            Op::Branch(Reg(left), cond, right, Label(to)) => {
                write!(out, "\n    if r{left} {cond} {right} goto L{to}")
            }
            Op::Goto(Label(to)) => write!(out, "\n    goto L{to}"),
            Op::Helper(helper) => write!(out, "\n    call {helper}"),
            Op::Call(function) => write!(out, "\n    call {function}"),
            Op::Exit => write!(out, "\n    exit"),
            Op::Label(Label(label)) => write!(out, "\n  L{label}:"),
            Op::Note(text) => write!(out, "\n    ; {text}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jumps_count_wide_instructions_and_dead_code_goes() {
        let mut function = Function::new("f");
        let (end, unused) = (function.label(), function.label());
        function.branch(R1, Cond::Eq, -1, end);
        let big = function.number(1 << 40 | 7, R2);
        function.store(R1.at(8_u8), 4, big);
        function.goto(end);
        function.place(unused);
        function.load(R0, 1, R1.at(0_u8));
        function.place(end);
        function.exit(0);
        let function = function.finish();
        let expected =
            [0xffff_ffff_0003_0115, 0x7_0000_0218, 0x100_0000_0000, 0x8_2163, 0xb7, 0x95];
        assert_eq!(function.assemble().unwrap().0, expected);
        let text = "f:\n    if r1 == -1 goto L0\n    r2 = 0x10000000007\n    *(u32 *)(r1+8) = r2\n  \
                    L0:\n    r0 = 0\n    exit";
        assert_eq!(function.to_string(), text);
    }

    #[test]
    fn a_jump_that_is_too_far_is_refused() {
        let mut function = Function::new("f");
        let end = function.label();
        function.branch(R1, Cond::Eq, 0, end);
        (0..1 << 15).for_each(|_| function.set(R0, 0));
        function.place(end);
        assert!(function.finish().assemble().is_none());
    }
}
