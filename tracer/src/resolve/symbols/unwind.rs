//! Call chains from a sample's registers and its copy of the stack, by the binaries' DWARF rules.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::{FrameAddress, Unwinder as _};

use super::Scope;
use super::binaries::Binaries;
use super::binary::Binary;
use super::chain::Cut;
use super::jit::{self, Jit};
use super::locate::Locator;
use crate::binary::go::GoFrame;
use crate::binary::unwind_rules::RuleSet;
use crate::model::record::{Header, Registers};
use crate::model::wire::Cursor;

const MAX_FRAMES: usize = 4096;
/// An address further above the stack pointer is not on the stack.
const MAX_STACK: u64 = 256 << 20;
/// One of framehop's caches holds the rules of 509 addresses, which few programs make do with.
const CACHES: usize = 32;

/// The copy of a stack, which starts at the stack pointer.
struct Stack<'a> {
    start: u64,
    bytes: &'a [u8],
    /// The last address that was asked for and is not in it.
    missed: std::cell::Cell<Option<u64>>,
}

impl Stack<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let word = address
            .checked_sub(self.start)
            .and_then(|at| Cursor::at(self.bytes, at as usize).u64());
        self.missed.set(word.is_none().then_some(address));
        word
    }

    /// How many frame pointers lead from `first` to `wanted`, which may be the first beyond the copy.
    fn steps(&self, first: u64, wanted: u64) -> Option<usize> {
        std::iter::successors(Some(first), |&at| self.word(at).filter(|&next| next > at))
            .position(|at| at == wanted)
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

    fn frame_pointer(&self) -> u64 {
        match self {
            Self::X86(registers) => registers.bp(),
            Self::Arm(registers) => registers.fp(),
        }
    }

    /// Leaves a function that has taken this much of the stack, and gives its return address.
    fn leave(&mut self, size: u64, saves_pointer: bool, stack: &Stack<'_>) -> Option<u64> {
        let (sp, top) = (self.sp(), self.sp().checked_add(size)?);
        let saved = |address: u64| stack.word(address).filter(|_| saves_pointer && size > 0);
        let (ip, caller) = match *self {
            Self::X86(own) => {
                let (bp, ip) = (saved(top.wrapping_sub(8)).unwrap_or(own.bp()), stack.word(top)?);
                (ip, Self::X86(UnwindRegsX86_64::new(ip, top.checked_add(8)?, bp)))
            }
            Self::Arm(own) => {
                let (fp, ip) = (
                    saved(sp.wrapping_sub(8)).unwrap_or(own.fp()),
                    if size == 0 { own.lr() } else { stack.word(sp)? },
                );
                (ip, Self::arm(0, top, fp))
            }
        };
        *self = caller;
        Some(ip)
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
    caches: Caches,
}

#[derive(Default)]
struct Caches {
    x86: [Option<CacheX86_64>; CACHES],
    arm: [Option<CacheAarch64>; CACHES],
}

impl Unwinder {
    pub fn new(header: &Header) -> Self {
        let arch = header.host.arch.as_deref().unwrap_or(std::env::consts::ARCH).to_owned();
        let generated = RuleSet::frame_pointers(arch == "x86_64");
        Self { arch, generated, caches: Caches::default() }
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

    /// Appends frames, leaf first. Where the copy ends in code that has frame pointers, the kernel's walk
    /// along those goes on; `is_full` if that reached the kernel's limit.
    pub fn unwind(
        &mut self,
        scope: Scope<'_>,
        sources: (&mut Binaries, &mut Jit),
        (registers, stack): (&Registers<'_>, &[u8]),
        (by_pointers, is_full): (&[u64], bool),
        out: &mut Vec<UnwoundFrame>,
    ) -> Result<(), Cut> {
        let Some((ip, state)) = self.start(registers) else { return Ok(()) };
        out.push((ip, false));
        let mut state = state.ok_or(Cut::Code)?;
        let (first, stack) =
            (state.frame_pointer(), Stack { start: state.sp(), bytes: stack, missed: None.into() });
        if self.follow(scope, sources, &mut state, &stack, out).is_some() {
            return Ok(());
        }
        let Some(missed) = stack.missed.get().filter(|it| it.wrapping_sub(stack.start) < MAX_STACK)
        else {
            return Err(if out.len() == MAX_FRAMES { Cut::Stack } else { Cut::Code });
        };
        let own = state.frame_pointer();
        let steps = stack.steps(first, own).filter(|_| matches!(missed.wrapping_sub(own), 0 | 8));
        // The walk has the sample's own address, and then what each frame returns to.
        let rest = steps
            .and_then(|steps| by_pointers.get(steps + 1..))
            .filter(|rest| !rest.is_empty())
            .ok_or(Cut::Stack)?;
        let is_code = |ip: &&u64| {
            scope.user.and_then(|space| space.find(**ip)).is_some_and(|map| map.is_executable())
        };
        let count = out.len();
        out.extend(rest.iter().take_while(is_code).map(|&ip| (ip, true)));
        if is_full && out.len() - count == rest.len() { Err(Cut::Stack) } else { Ok(()) }
    }

    /// `None` unless it gets to a frame that nothing calls.
    fn follow(
        &mut self,
        scope: Scope<'_>,
        (binaries, jit): (&mut Binaries, &mut Jit),
        state: &mut State,
        stack: &Stack<'_>,
        out: &mut Vec<UnwoundFrame>,
    ) -> Option<()> {
        let (space, (mut ip, mut returned)) = (scope.user?, *out.last()?);
        let with_kind = |map| (map, jit::is_anonymous(map));
        let code_at = |ip| space.find(ip).filter(|map| map.is_executable()).map(with_kind);
        let (mut map, mut is_generated) = space.find(ip).map(with_kind)?;
        while out.len() < MAX_FRAMES {
            let inside = ip - u64::from(returned);
            let next = if is_generated {
                let name = scope
                    .pid
                    .and_then(|pid| jit.find(pid, (inside, scope.time), &binaries.locator));
                let is_bare = matches!(state, State::X86(_)) && state.frame_pointer() != state.sp();
                // Until 3.14, Python's trampolines only align the stack around their call.
                if is_bare && name.is_some_and(|it| it.0.name.starts_with("py::")) {
                    let has_moved = returned
                        || stack
                            .word(state.sp())
                            .is_none_or(|top| space.find(top).is_none_or(|it| !it.is_executable()));
                    state.leave(8 * u64::from(has_moved), false, stack)?
                } else {
                    Self::step(&self.generated, (ip, returned), state, stack, &mut self.caches)?
                }
            } else {
                let ready = |binary: &Binary| binary.rules.is_some();
                let (binary, _) = binaries.get(map, scope.pid, ready, Binary::read_rules);
                let address =
                    binary.layout()?.address(map, inside)?.checked_add(returned.into())?;
                let (binary, is_trampoline) = match binary.trampolines.get(&address) {
                    Some(&known) => (binary, known),
                    None => {
                        let mut found = false;
                        let read = |binary: &mut Binary, locator: &Locator| {
                            found = binary.read_trampoline(address, state.trampoline(), locator);
                        };
                        (binaries.get(map, scope.pid, |_| false, read).0, found)
                    }
                };
                let (rules, own) = (binary.rules.as_ref()?, address - u64::from(returned));
                if is_trampoline {
                    // Nothing called the trampoline, so its address is not to be stepped back from.
                    out.last_mut()?.1 = false;
                    ((ip, *state), returned) = (state.before_signal(stack)?, false);
                    (map, is_generated) = code_at(ip)?;
                    out.push((ip, returned));
                    continue;
                }
                match rules.go.as_ref().and_then(|table| table.frame(own)) {
                    Some(GoFrame::Size(size)) => state.leave(size, true, stack)?,
                    Some(GoFrame::Last) => 0,
                    None => Self::step(
                        rules.at(own)?,
                        (address, returned),
                        state,
                        stack,
                        &mut self.caches,
                    )?,
                }
            };
            let Some(inside) = next.checked_sub(1) else { return Some(()) };
            if !map.contains(inside) {
                (map, is_generated) = code_at(inside)?;
            }
            (ip, returned) = (next, true);
            out.push((ip, returned));
        }
        None
    }

    /// Gives the return address, or 0 if there is none.
    fn step(
        rules: &RuleSet,
        (address, returned): UnwoundFrame,
        state: &mut State,
        stack: &Stack<'_>,
        caches: &mut Caches,
    ) -> Option<u64> {
        let at = address as usize % CACHES;
        let address = match returned {
            true => FrameAddress::from_return_address(address)?,
            false => FrameAddress::from_instruction_pointer(address),
        };
        let read = &mut |address| stack.word(address).ok_or(());
        let is_outermost = returned && state.frame_pointer() == 0;
        let next = match (rules, state) {
            (RuleSet::X86(rules), State::X86(state)) => {
                rules.unwind_frame(address, state, caches.x86[at].get_or_insert_default(), read)
            }
            (RuleSet::Arm(rules), State::Arm(state)) => {
                rules.unwind_frame(address, state, caches.arm[at].get_or_insert_default(), read)
            }
            _ => return None,
        };
        match next {
            // musl starts a thread in code that has no rules, and marks that as the ABI says.
            Err(framehop::Error::FramepointerUnwindingMovedBackwards) if is_outermost => Some(0),
            next => Some(next.ok()?.unwrap_or(0)),
        }
    }
}
