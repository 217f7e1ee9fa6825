//! What an instruction means for the flow of control.

pub mod arm64;
pub mod x86;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: CodeFlow,
    /// An address that it reads or takes, relative to itself.
    pub data: Option<u64>,
    /// An address or a constant that it puts in a register.
    pub taken: Option<u64>,
    /// The kernel refuses to probe it, or would run it wrongly.
    pub defies_probes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeFlow {
    Next,
    Call,
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    Indirect(Pointer),
    Return,
    Trap,
    /// It is no instruction, or one that leaves in a way that the kernel cannot probe.
    Unknown,
}

/// Where an indirect jump gets its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// It adds an offset to a base, as only a `switch` does.
    Sum,
    /// From a table of addresses, whose own address may be known.
    Table(Option<u64>),
    /// From the word at this address.
    Slot(u64),
    /// From anywhere else, just after the stack was popped.
    AfterEpilogue,
    Other,
}

/// Decodes from an address to the end of the bytes, without following jumps.
pub type Decode = for<'a> fn(&'a [u8], u64) -> Box<dyn Iterator<Item = Instruction> + 'a>;
