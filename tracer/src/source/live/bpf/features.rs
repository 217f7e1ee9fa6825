//! What this kernel's eBPF can do. Each thing is tried or looked up, as a version number says
//! nothing of what a distribution has added or left out.

use std::os::fd::AsFd;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use rustix::thread::{CapabilitySet, capabilities};

use super::abi::{FileOffsets, Offsets};
use super::abilities::{RETURN_0, cannot_load, try_program};
use super::offsets;
use super::structs::Struct;
use crate::binary::kernel_types::KernelTypes;
use crate::binary::types::{Form, Types};
use crate::query::Selection;
use crate::source::live::plan::TracePlan;
use crate::source::live::route::Route;
use crate::sys::bpf;
use crate::sys::btf::Btf;

pub struct Features {
    pub offsets: Offsets,
    pub files: FileOffsets,
    /// The BTF ids of the raw tracepoints `sys_enter` and `sys_exit`.
    pub syscall_hooks: [u32; 2],
    /// Those of `sched_wakeup`, `sched_wakeup_new` and `sched_switch`, if the trace needs them.
    pub scheduler_hooks: Option<[u32; 3]>,
    /// That of the iterator over tasks, if the trace needs it.
    pub task_iterator: Option<u32>,
    /// A program may get a stack of its own for each CPU.
    pub private_stacks: bool,
    /// The kernel counts the runs that it skips, of tracepoint programs and of kprobes too.
    pub counts_misses: bool,
    /// A uprobe's program may wait for a page. It is tried only if the trace fetches anything.
    pub uprobes_sleep: bool,
    /// The probed functions that fentry may take: each one's BTF id, and the bytes of its arguments.
    pub trampolines: FxHashMap<String, (u32, [u8; 6])>,
}

/// Until Linux 6.10 its filter took a process for its first thread, and a negative id for no process.
pub fn has_uprobe_multi() -> bool {
    static HAS: LazyLock<bool> = LazyLock::new(|| {
        let kind = bpf::ProgramType::Probe { is_multi: true, sleeps: false };
        let Ok(program) = bpf::load(kind, "trial", &RETURN_0, None, None) else { return false };
        let any = [bpf::Uprobe { offset: 0, semaphore: 0, cookie: 0 }];
        let errno = |pid| {
            bpf::attach_uprobes(program.as_fd(), "/".as_ref(), &any, false, pid)
                .err()?
                .raw_os_error()
        };
        (errno(None), errno(Some(u32::MAX))) == (Some(libc::EBADF), Some(libc::EINVAL))
    });
    *HAS
}

/// Only for x86-64 is it known where a trampoline keeps the caller's stack pointer.
fn trampolines(btf: &Btf, plan: &TracePlan) -> FxHashMap<String, (u32, [u8; 6])> {
    let in_kernel =
        plan.specs().filter_map(|spec| spec.probe.as_ref()).filter(|probe| probe.path().is_none());
    let wanted: FxHashMap<&[u8], &String> =
        in_kernel.map(|it| (it.function.as_bytes(), &it.function)).collect();
    if wanted.is_empty() || !cfg!(target_arch = "x86_64") {
        return FxHashMap::default();
    }
    let types = KernelTypes { kernel: btf, module: None };
    let describe = |(id, name): (u32, u32)| {
        let name = wanted.get(btf.string(name))?;
        let (arguments, mut sizes) = (types.prototype(id as usize).ok()?.arguments, [0; 6]);
        for (at, (_, own)) in arguments.into_iter().enumerate() {
            *sizes.get_mut(at)? = match types.form(own).ok()? {
                Form::Integer(int) | Form::Character(int) => int.size,
                Form::Pointer(_) => 8,
                _ => return None,
            };
        }
        Some((String::clone(name), (id, sizes)))
    };
    btf.functions().filter_map(describe).collect()
}

impl Features {
    /// Fails where the programs certainly cannot run.
    pub fn of_kernel(selection: &Selection, plan: &TracePlan) -> Result<Self> {
        let effective = capabilities(None)?.effective;
        ensure!(
            effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
                || effective.contains(CapabilitySet::SYS_ADMIN),
            "eBPF is not permitted: run as root, or with CAP_BPF and CAP_PERFMON"
        );
        // This also makes room for programs, where that takes a higher limit.
        let refusal = cannot_load();
        try_program(&RETURN_0).context(refusal)?;
        let btf = Btf::read("vmlinux")
            .context("eBPF needs a kernel that is built with CONFIG_DEBUG_INFO_BTF")?;
        let hook =
            |name| btf.id_of(name).with_context(|| format!("the kernel's BTF has no {name}"));
        let scheduler_hooks = || -> Result<_> {
            Ok([
                hook("btf_trace_sched_wakeup")?,
                hook("btf_trace_sched_wakeup_new")?,
                hook("btf_trace_sched_switch")?,
            ])
        };
        let has_run_queue = plan.wanted().any(|planned| planned.route == Route::Scheduler);
        Ok(Self {
            scheduler_hooks: has_run_queue.then(scheduler_hooks).transpose()?,
            task_iterator: selection
                .needs_blocked_threads()
                .then(|| btf.id_of_function("bpf_iter_task"))
                .flatten(),
            syscall_hooks: [hook("btf_trace_sys_enter")?, hook("btf_trace_sys_exit")?],
            offsets: offsets::of_kernel(&btf)?,
            files: if selection.paths { offsets::of_files(&btf)? } else { FileOffsets::default() },
            private_stacks: Struct::find(&btf, "bpf_prog_aux")?.offset("priv_stack_ptr").is_ok(),
            uprobes_sleep: plan
                .specs()
                .any(|spec| spec.probe.is_some() && !spec.fetched.is_empty())
                && bpf::load(
                    bpf::ProgramType::Probe { is_multi: false, sleeps: true },
                    "trial",
                    &RETURN_0,
                    None,
                    None,
                )
                .is_ok(),
            trampolines: trampolines(&btf, plan),
            // What `bpf_link_info` says of a kprobe.
            counts_misses: Struct::any_has(&btf, &["func_name", "missed"]),
        })
    }
}
