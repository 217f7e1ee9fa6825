//! What this kernel's eBPF can do. Each thing is tried or looked up, as a version number says
//! nothing of what a distribution has added or left out.

use anyhow::{Context, Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};

use super::abi::Offsets;
use super::offsets;
use super::structs::Struct;
use crate::sys::bpf;
use crate::sys::btf::Btf;

/// The numbers of helpers, from `linux/bpf.h`.
const GET_ATTACH_COOKIE: i32 = 174;
const TASK_PT_REGS: i32 = 175;
const LOOP: i32 = 181;

const RETURN_0: [u64; 2] = [instruction(0xb7, 0, 0, 0, 0), instruction(0x95, 0, 0, 0, 0)];
/// Exchanges a register with a word of the stack.
const EXCHANGE: [u64; 3] = [
    instruction(0xb7, 0, 0, 0, 0),
    instruction(0x7b, 10, 0, -8, 0),
    instruction(0xdb, 10, 0, -8, 0xe1),
];

pub struct Features {
    pub offsets: Offsets,
    /// `bpf_loop`, which filters need.
    pub loops: bool,
    /// An atomic exchange, which staging needs.
    pub exchange: bool,
    /// The kernel counts the runs that it skips, of tracepoint programs and of kprobes too.
    pub counts_misses: bool,
}

const fn instruction(code: u8, to: u8, from: u8, offset: i16, constant: i32) -> u64 {
    let registers = (to | from << 4) as u64;
    code as u64 | registers << 8 | (offset as u16 as u64) << 16 | (constant as u32 as u64) << 32
}

/// The call has no arguments, so the verifier refuses most helpers, but only unknown ones as invalid.
fn has_helper(number: i32) -> bool {
    let program = [&[instruction(0x85, 0, 0, 0, number)][..], &RETURN_0].concat();
    bpf::try_program(&program).err().is_none_or(|error| error.raw_os_error() == Some(libc::EACCES))
}

impl Features {
    /// Fails where the programs certainly cannot run.
    pub fn of_kernel() -> Result<Self> {
        let effective = capabilities(None)?.effective;
        ensure!(
            effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
                || effective.contains(CapabilitySet::SYS_ADMIN),
            "eBPF is not permitted: run as root, or with CAP_BPF and CAP_PERFMON"
        );
        bpf::try_program(&RETURN_0).context("eBPF could not be loaded")?;
        ensure!(
            has_helper(GET_ATTACH_COOKIE) && has_helper(TASK_PT_REGS),
            "eBPF lacks helpers that Linux has had since 5.15"
        );
        let btf = Btf::read("vmlinux")
            .context("eBPF needs a kernel that is built with CONFIG_DEBUG_INFO_BTF")?;
        Ok(Self {
            offsets: offsets::of_kernel(&btf)?,
            loops: has_helper(LOOP),
            exchange: bpf::try_program(&[&EXCHANGE[..], &RETURN_0].concat()).is_ok(),
            // What `bpf_link_info` says of a kprobe.
            counts_misses: Struct::any_has(&btf, &["func_name", "missed"]),
        })
    }
}
