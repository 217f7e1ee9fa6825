//! Call chains from a sample's registers and its copy of the stack, by the binaries' DWARF rules.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::{FrameAddress, Unwinder as _};

use super::binaries::Binaries;
use super::binary::Binary;
use super::{Scope, jit};
use crate::binary::unwind_rules::RuleSet;
use crate::model::record::{Header, Registers};
use crate::model::wire::Cursor;

const MAX_FRAMES: usize = 1024;

/// The copy of a stack, which starts at the stack pointer.
struct Stack<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Stack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        Cursor::at(self.bytes, address.checked_sub(self.start)? as usize).u64()
    }
}

#[derive(Clone, Copy)]
enum State {
    X86(UnwindRegsX86_64),
    Arm(UnwindRegsAarch64),
}

impl State {
    fn arm(link: u64, sp: u64, fp: u64) -> Self {
        // Pointer authentication signs return addresses above their 48 bits.
        let mask = PtrAuthMask(u64::MAX >> 16);
        Self::Arm(UnwindRegsAarch64::new_with_ptr_auth_mask(mask, link, sp, fp))
    }

    fn sp(&self) -> u64 {
        match self {
            Self::X86(registers) => registers.sp(),
            Self::Arm(registers) => registers.sp(),
        }
    }

    /// The code that a signal handler returns to: a call of `rt_sigreturn`.
    fn trampoline(&self) -> &'static [u8] {
        match self {
            Self::X86(_) => &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
            Self::Arm(_) => &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4],
        }
    }

    /// Where a signal struck, from the `rt_sigframe` that the kernel left on the stack.
    fn before_signal(&self, stack: &Stack<'_>) -> Option<(u64, Self)> {
        let at = |offset| stack.word(self.sp().checked_add(offset)?);
        Some(match self {
            Self::X86(_) => {
                (at(168)?, Self::X86(UnwindRegsX86_64::new(at(168)?, at(160)?, at(120)?)))
            }
            Self::Arm(_) => (at(568)?, Self::arm(at(552)?, at(560)?, at(544)?)),
        })
    }
}

/// One frame: its address, and whether that is a return address, which lies after its call.
pub(super) type UnwoundFrame = (u64, bool);

pub(super) struct Unwinder {
    arch: String,
    /// For generated code, whose runtimes keep frame pointers for profilers.
    generated: RuleSet,
    x86: CacheX86_64,
    arm: CacheAarch64,
}

impl Unwinder {
    pub fn new(header: &Header) -> Self {
        let arch = header.host.arch.as_deref().unwrap_or(std::env::consts::ARCH).to_owned();
        let generated = RuleSet::frame_pointers(arch == "x86_64");
        Self { arch, generated, x86: CacheX86_64::new(), arm: CacheAarch64::new() }
    }

    /// The program counter, and the rest if the task is one that can be unwound.
    fn start(&self, registers: &Registers<'_>) -> Option<(u64, Option<State>)> {
        const ABI_64: u64 = 2;
        let get = |number| registers.get(number);
        let (ip, state) = match self.arch.as_bytes() {
            b"x86_64" | [b'i', _, b'8', b'6'] => {
                let (ip, rest) = (get(8)?, get(7).zip(get(6)));
                (ip, rest.map(|(sp, bp)| State::X86(UnwindRegsX86_64::new(ip, sp, bp))))
            }
            b"aarch64" | b"arm64" => {
                let rest = get(30).zip(get(31)).zip(get(29));
                (get(32)?, rest.map(|((link, sp), fp)| State::arm(link, sp, fp)))
            }
            [b'a', b'r', b'm', ..] => (get(15)?, None),
            _ => return None,
        };
        Some((ip, state.filter(|_| registers.abi == ABI_64)))
    }

    /// Appends frames, leaf first, up to one whose binary is missing or whose caller is not code.
    pub fn unwind(
        &mut self,
        scope: Scope<'_>,
        binaries: &mut Binaries,
        (registers, stack): (&Registers<'_>, &[u8]),
        out: &mut Vec<UnwoundFrame>,
    ) -> Option<()> {
        let (mut ip, state) = self.start(registers)?;
        let mut returned = false;
        out.push((ip, returned));
        let (mut state, space) = (state?, scope.user?);
        let stack = Stack { start: state.sp(), bytes: stack };
        let mut map = space.find(ip)?;
        while out.len() < MAX_FRAMES {
            let (rules, address, signal) = if jit::is_anonymous(map) {
                (&self.generated, ip, false)
            } else {
                let ready = |binary: &Binary| binary.rules.is_some();
                let (binary, _) = binaries.get(map, scope.pid, ready, Binary::read_rules);
                let address = binary.layout()?.address(map, ip - u64::from(returned))?;
                let address = address.checked_add(returned.into())?;
                let known = binary.trampolines.get(&address).copied();
                let (binary, _) = binaries.get(
                    map,
                    scope.pid,
                    |_| known.is_some(),
                    |binary, locator| {
                        let mut code = [0; 16];
                        binary.open(locator).and_then(|file| file.code(address, &mut code));
                        binary.trampolines.insert(address, code.starts_with(state.trampoline()));
                    },
                );
                let signal = known.unwrap_or_else(|| binary.trampolines[&address]);
                (binary.rules.as_ref()?.at(address - u64::from(returned))?, address, signal)
            };
            if signal {
                // Nothing called the trampoline, so its address is not to be stepped back from.
                out.last_mut()?.1 = false;
                (ip, state) = state.before_signal(&stack)?;
            } else {
                let address = match returned {
                    true => FrameAddress::from_return_address(address)?,
                    false => FrameAddress::from_instruction_pointer(address),
                };
                let read = &mut |address| stack.word(address).ok_or(());
                ip = match (rules, &mut state) {
                    (RuleSet::X86(rules), State::X86(state)) => {
                        rules.unwind_frame(address, state, &mut self.x86, read)
                    }
                    (RuleSet::Arm(rules), State::Arm(state)) => {
                        rules.unwind_frame(address, state, &mut self.arm, read)
                    }
                    _ => return None,
                }
                .ok()??;
            }
            returned = !signal;
            let inside = ip.checked_sub(returned.into())?;
            if !map.contains(inside) {
                map = space.find(inside).filter(|map| map.is_executable())?;
            }
            out.push((ip, returned));
        }
        Some(())
    }
}
