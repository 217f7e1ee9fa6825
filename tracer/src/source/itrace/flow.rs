//! One buffer's trace as a list of steps: branches, sampled instructions and errors.

use std::collections::VecDeque;

use anyhow::Result;

use super::libipt::{Decoder, Event, Instruction, Library, Memory, Processor, error, status};
use super::pieces::{PSB, Piece, Pieces};
use super::resume;
use crate::model::itrace::{Fault, flag};

/// How many bytes may be rewritten to go on after the errors in one piece.
const REWRITE_BUDGET: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(super) enum StepKind {
    /// Nothing happened, but what comes next depends on the tasks and maps as of this time.
    Wait,
    Branch {
        to: u64,
    },
    Instruction,
    Error(Fault),
}

#[derive(Clone, Copy)]
pub(super) struct FlowStep {
    pub what: StepKind,
    /// Its size is 0 if the step is not an instruction's doing, and its address 0 if not traced.
    pub at: Instruction,
    pub flags: u32,
    pub tsc: u64,
    /// How many instructions the buffer has had, this one included.
    pub count: u64,
}

#[derive(Clone, Copy)]
pub(super) enum PtSampling {
    Never,
    Instructions(u64),
    Ticks(u64),
}

pub(super) struct FlowDecoder {
    library: &'static Library,
    processor: Processor,
    sampling: PtSampling,
    pieces: Pieces,
    /// The next piece, and the address at which it takes over from this one.
    upcoming: Option<(Piece, Option<u64>)>,
    decoder: Option<Decoder>,
    /// Of the decoder's last call; `None` if it has to look for a PSB.
    status: Option<i32>,
    /// What is left of the PSBs that the piece can hold, and of [`REWRITE_BUDGET`].
    allowance: (usize, usize),
    reference: u64,
    steps: VecDeque<FlowStep>,
    /// The last instruction. Only the next one shows where it went.
    last: Option<FlowStep>,
    tracing: bool,
    aborted: bool,
    /// A direct branch, and how many have followed it, since the trace last had a say.
    undecided: (u64, u64),
    tsc: u64,
    count: u64,
    /// The instruction count or the time at which the next sample is due.
    due: u64,
}

impl FlowDecoder {
    pub fn new(
        library: &'static Library,
        processor: Processor,
        sampling: PtSampling,
        pieces: Pieces,
    ) -> Self {
        Self {
            library,
            processor,
            sampling,
            pieces,
            upcoming: None,
            decoder: None,
            status: None,
            allowance: (0, 0),
            reference: 0,
            steps: VecDeque::new(),
            last: None,
            tracing: false,
            aborted: false,
            undecided: (0, 0),
            tsc: 0,
            count: 0,
            due: if let PtSampling::Instructions(period) = sampling { period } else { 0 },
        }
    }

    pub fn next(&mut self, memory: Memory<'_>) -> Result<Option<FlowStep>> {
        while self.steps.is_empty() {
            let Some(decoder) = &mut self.decoder else {
                if !self.next_piece()? {
                    return Ok(None);
                }
                continue;
            };
            match self.status {
                None => {
                    self.allowance.0 = self.allowance.0.saturating_sub(1);
                    let status = decoder.synchronize(memory);
                    self.synchronized(if self.allowance.0 == 0 { error::END } else { status });
                }
                Some(before) if before & status::EVENT_PENDING != 0 => {
                    let mut event = Event::default();
                    let status = decoder.event(memory, &mut event);
                    self.event(&event, status);
                    self.settle(status, 0, memory);
                }
                Some(before) => {
                    let mut instruction = Instruction::default();
                    let status = decoder.instruction(memory, &mut instruction);
                    let (tsc, ip) = (decoder.tsc(), instruction.ip);
                    let spent = before & status::AT_END != 0 || status == error::END;
                    if spent && matches!(self.upcoming, Some((_, Some(start))) if start == ip) {
                        self.decoder = None;
                    } else if self.instruction(&instruction, status, tsc) {
                        self.settle(status, ip, memory);
                    } else {
                        self.fail(Fault::Loop, ip, memory);
                    }
                }
            }
        }
        Ok(self.steps.pop_front())
    }

    fn next_piece(&mut self) -> Result<bool> {
        let piece = match self.upcoming.take() {
            Some((piece, _)) => Some(piece),
            None => self.pieces.next()?,
        };
        let Some(piece) = piece else { return Ok(false) };
        self.upcoming = self.pieces.next()?.map(|next| {
            let start = next.follows.then(|| self.first_address(&next.bytes)).flatten();
            (next, start)
        });
        if !piece.follows {
            self.push(StepKind::Error(if piece.headless { Fault::Lost } else { Fault::Gap }), 0, 0);
        }
        self.reference = piece.reference;
        self.allowance = (piece.bytes.len() / PSB.len() + 2, REWRITE_BUDGET);
        (self.decoder, self.status) =
            (Decoder::new(self.library, piece.bytes, &self.processor), None);
        Ok(true)
    }

    /// Where a piece starts, if tracing is on there.
    fn first_address(&self, bytes: &[u8]) -> Option<u64> {
        let head = bytes[..bytes.len().min(4096)].to_vec();
        let (mut decoder, memory) =
            (Decoder::new(self.library, head, &self.processor)?, &mut |_, _: &mut [u8]| None);
        let mut status = decoder.synchronize(memory);
        if status < 0 || status & status::IP_SUPPRESSED != 0 {
            return None;
        }
        while status > 0 && status & status::EVENT_PENDING != 0 {
            let mut event = Event::default();
            status = decoder.event(memory, &mut event);
            if let event::ASYNC_DISABLED | event::ASYNC_BRANCH = event.kind {
                return Some(event.words[0]);
            }
        }
        let mut first = Instruction::default();
        decoder.instruction(memory, &mut first);
        Some(first.ip).filter(|&ip| ip != 0)
    }

    fn synchronized(&mut self, status: i32) {
        match status {
            error::END => (self.decoder, self.last, self.tracing) = (None, None, false),
            ..0 => self.push(StepKind::Error(Fault::Decoder(status)), 0, 0),
            _ => {
                self.status = Some(status);
                self.set_time(self.decoder.as_ref().and_then(Decoder::tsc));
                if !self.tracing {
                    self.push(StepKind::Wait, 0, 0);
                }
            }
        }
    }

    fn settle(&mut self, status: i32, ip: u64, memory: Memory<'_>) {
        match status {
            error::END => (self.decoder, self.last, self.tracing) = (None, None, false),
            error::NO_CODE => self.fail(Fault::NoCode, ip, memory),
            ..0 => self.fail(Fault::Decoder(status), ip, memory),
            _ => self.status = Some(status),
        }
    }

    fn fail(&mut self, fault: Fault, ip: u64, memory: Memory<'_>) {
        self.push(StepKind::Error(fault), ip, 0);
        self.status = None;
        let rewritten = self.decoder.as_ref().and_then(|decoder| {
            self.allowance.1 = self.allowance.1.checked_sub(decoder.bytes().len())?;
            resume::rewrite(
                (self.library, &self.processor),
                decoder.bytes(),
                decoder.offset()?,
                memory,
            )
        });
        if let Some(bytes) = rewritten {
            self.allowance.0 += 1;
            self.decoder = Decoder::new(self.library, bytes, &self.processor);
        }
    }

    /// Packets have the low 56 bits of the counter.
    #[inline]
    fn set_time(&mut self, tsc: Option<u64>) {
        if let Some(tsc) = tsc {
            let from_reference = (tsc.wrapping_sub(self.reference) << 8) as i64 >> 8;
            self.tsc = self.reference.wrapping_add_signed(from_reference);
        }
    }

    /// Adds a step that is no instruction's doing.
    fn push(&mut self, what: StepKind, ip: u64, flags: u32) {
        if let StepKind::Error(_) = what {
            (self.last, self.tracing, self.undecided) = (None, false, (0, 0));
        }
        let mut at = Instruction::default();
        at.ip = ip;
        self.steps.push_back(FlowStep { what, at, flags, tsc: self.tsc, count: self.count });
    }

    /// Takes note that control has reached `ip`.
    #[inline]
    fn arrive(&mut self, ip: u64) {
        if let Some(last) = self.last.take().filter(|last| last.flags & flag::BRANCH != 0) {
            let next = last.at.ip.wrapping_add(last.at.size.into());
            if last.flags & flag::CONDITIONAL == 0 || ip != next {
                self.steps.push_back(FlowStep { what: StepKind::Branch { to: ip }, ..last });
            }
        } else if !self.tracing {
            self.tracing = true;
            self.push(StepKind::Branch { to: ip }, 0, flag::BRANCH | flag::TRACE_BEGIN);
        }
    }

    /// False if the code goes round in a circle that nothing in the trace can end.
    #[inline]
    fn instruction(&mut self, at: &Instruction, status: i32, tsc: Option<u64>) -> bool {
        if at.ip != 0 {
            self.arrive(at.ip);
        }
        if status < 0 {
            return true;
        }
        self.set_time(tsc);
        self.count += 1;
        let (flags, direct) = classify(at);
        let step = FlowStep {
            what: StepKind::Instruction,
            at: *at,
            flags,
            tsc: self.tsc,
            count: self.count,
        };
        self.last = Some(step);
        let (now, period) = match self.sampling {
            PtSampling::Never => (0, 0),
            PtSampling::Instructions(period) => (self.count, period),
            PtSampling::Ticks(period) => (self.tsc, period),
        };
        if period > 0 && now >= self.due {
            self.due = (now - now % period).saturating_add(period);
            self.steps.push_back(step);
        }
        if direct {
            // Brent's way to find a cycle.
            let (mark, count) = &mut self.undecided;
            if *mark == at.ip {
                return false;
            }
            *count += 1;
            *mark = if count.is_power_of_two() { at.ip } else { *mark };
        } else if flags & flag::BRANCH != 0 {
            self.undecided = (0, 0);
        }
        true
    }

    fn event(&mut self, event: &Event, status: i32) {
        // An event that could not be read is all zeros.
        if status < 0 && event.words[0] == 0 && event.kind == event::ENABLED {
            return;
        }
        self.undecided = (0, 0);
        self.set_time((event.bits & 4 != 0).then_some(event.tsc));
        let [first, second, _] = event.words;
        let known = |ip| if event.bits & 1 == 0 { ip } else { 0 };
        match event.kind {
            event::ENABLED if event.bits & 2 == 0 || !self.tracing => {
                (self.last, self.tracing) = (None, false);
                self.arrive(first);
            }
            event::DISABLED => {
                let (what, tsc) = (StepKind::Branch { to: known(first) }, self.tsc);
                self.steps.extend(self.last.take().map(|last| FlowStep {
                    what,
                    tsc,
                    flags: last.flags | flag::BRANCH | flag::TRACE_END,
                    ..last
                }));
                self.tracing = false;
            }
            event::ASYNC_DISABLED | event::ASYNC_BRANCH => {
                if self.tracing {
                    self.arrive(first);
                }
                self.tracing = event.kind == event::ASYNC_BRANCH;
                let flags = match (std::mem::take(&mut self.aborted), self.tracing) {
                    (_, false) => flag::ASYNC | flag::TRACE_END,
                    (true, _) => flag::TX_ABORT,
                    _ => flag::ASYNC | flag::CALL | flag::INTERRUPT,
                };
                self.push(StepKind::Branch { to: known(second) }, first, flag::BRANCH | flags);
            }
            event::OVERFLOW => self.push(StepKind::Error(Fault::Overflow), 0, 0),
            event::TRANSACTION => self.aborted = second & 2 != 0,
            _ => {}
        }
    }
}

mod event {
    pub const ENABLED: u32 = 0;
    pub const DISABLED: u32 = 1;
    pub const ASYNC_DISABLED: u32 = 2;
    pub const ASYNC_BRANCH: u32 = 3;
    pub const OVERFLOW: u32 = 6;
    pub const TRANSACTION: u32 = 8;
}

/// An instruction's [`flag`]s, and whether it is a branch that needs no packet.
#[inline]
fn classify(instruction: &Instruction) -> (u32, bool) {
    use flag::{BRANCH, CALL, CONDITIONAL, IN_TX, INTERRUPT, RETURN, SYSCALL, VM_ENTRY};
    const CLASS_CALL: u32 = 2;
    const CLASS_RETURN: u32 = 3;
    const CLASS_JUMP: u32 = 4;
    const CLASS_CONDITIONAL: u32 = 5;
    const CLASS_FAR_CALL: u32 = 6;
    const CLASS_FAR_RETURN: u32 = 7;
    const CLASS_FAR_JUMP: u32 = 8;
    let in_tx = if instruction.bits & 1 != 0 { IN_TX } else { 0 };
    if !(CLASS_CALL..=CLASS_FAR_JUMP).contains(&instruction.class) {
        return (in_tx, false);
    }
    let prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    let opcode = &instruction.bytes[instruction.bytes.iter().take_while(prefix).count()..];
    let flags = match (instruction.class, opcode) {
        (_, [0x0f, 0x05 | 0x34, ..]) => CALL | SYSCALL,
        (_, [0x0f, 0x07 | 0x35, ..]) => RETURN | SYSCALL,
        (_, [0xcc..=0xce | 0xf1, ..]) => CALL | INTERRUPT,
        (_, [0xcf, ..]) => RETURN | INTERRUPT,
        (_, [0x0f, 0x01, 0xc2 | 0xc3, ..]) => CALL | VM_ENTRY,
        (CLASS_CALL | CLASS_FAR_CALL, _) => CALL,
        (CLASS_RETURN | CLASS_FAR_RETURN, _) => RETURN,
        (CLASS_CONDITIONAL, _) => CONDITIONAL,
        _ => 0,
    };
    let direct =
        matches!(instruction.class, CLASS_CALL | CLASS_JUMP) && opcode.first() != Some(&0xff);
    (BRANCH | flags | in_tx, direct)
}
