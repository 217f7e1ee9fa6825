//! Where this kernel keeps what the programs read. rustc emits no BTF relocations, so the offsets
//! are looked up here and passed in as constants.

use anyhow::{Result, bail};

use super::abi::{FileOffsets, Offsets};
use super::structs::Struct;
use crate::sys::btf::Btf;

/// The kernel's `TS_COMPAT` in x86's `thread_info.status`, and `_TIF_32BIT` in arm64's `flags`.
const X86_COMPAT: u32 = 1 << 1;
const ARM64_COMPAT: u32 = 1 << 22;

pub fn of_kernel(btf: &Btf) -> Result<Offsets> {
    let (task, thread_info) =
        (Struct::find(btf, "task_struct")?, Struct::find(btf, "thread_info")?);
    let (pid, upid, regs) =
        (Struct::find(btf, "pid")?, Struct::find(btf, "upid")?, Struct::find(btf, "pt_regs")?);
    let memory = Struct::find(btf, "mm_struct")?;
    let six = |names: [&str; 6]| -> Result<[u32; 6]> {
        let mut offsets = [0; 6];
        for (offset, name) in offsets.iter_mut().zip(names) {
            *offset = regs.offset(name)?;
        }
        Ok(offsets)
    };
    let seccomp_mode =
        || anyhow::Ok(task.offset("seccomp")? + Struct::find(btf, "seccomp")?.offset("mode")?);
    let cgroup_id = || {
        let of = |name, member| Struct::find(btf, name)?.offset(member);
        anyhow::Ok([
            task.offset("cgroups")?,
            of("css_set", "dfl_cgrp")?,
            of("cgroup", "kn")?,
            of("kernfs_node", "id")?,
        ])
    };
    let common = Offsets {
        task_pid: task.offset("pid")?,
        task_tgid: task.offset("tgid")?,
        task_thread_pid: task.offset("thread_pid")?,
        task_group_leader: task.offset("group_leader")?,
        task_compat: task.offset("thread_info")?,
        task_comm: task.offset("comm")?,
        task_mm: task.offset("mm")?,
        task_nvcsw: task.offset("nvcsw")?,
        task_nivcsw: task.offset("nivcsw")?,
        task_seccomp_mode: seccomp_mode().unwrap_or(0),
        task_migration_disabled: task.offset("migration_disabled").unwrap_or(0),
        task_exec_id: task.offset("self_exec_id")?,
        task_state: task.offset("__state").or_else(|_| task.offset("state"))?,
        task_on_cpu: task.offset("on_cpu").unwrap_or(0),
        cgroup_id: cgroup_id().unwrap_or_default(),
        task_exit_code: task.offset("exit_code")?,
        mm_arg_start: memory.offset("arg_start")?,
        mm_env_end: memory.offset("env_end")?,
        pid_level: pid.offset("level")?,
        pid_numbers: pid.offset("numbers")?,
        upid_size: upid.size(),
        upid_ns: upid.offset("ns")?,
        regs_sp: regs.offset("sp")?,
        ..Offsets::default()
    };
    if cfg!(target_arch = "x86_64") {
        let mut registers = [0; 32];
        for (offset, name) in registers
            .iter_mut()
            .zip("ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15".split(' '))
        {
            *offset = regs.offset(name)?;
        }
        Ok(Offsets {
            registers,
            task_tls: task.offset("thread")?
                + Struct::find(btf, "thread_struct")?.offset("fsbase")?,
            task_compat: common.task_compat + thread_info.offset("status")?,
            compat_mask: X86_COMPAT,
            regs_ip: regs.offset("ip")?,
            regs_syscall: regs.offset("orig_ax")?,
            regs_result: regs.offset("ax")?,
            regs_goroutine: regs.offset("r14")?,
            regs_fp: regs.offset("bp")?,
            return_pop: 8,
            syscall_args: six(["di", "si", "dx", "r10", "r8", "r9"])?,
            compat_args: six(["bx", "cx", "dx", "si", "di", "bp"])?,
            function_args: six(["di", "si", "dx", "cx", "r8", "r9"])?,
            go_args: six(["ax", "bx", "cx", "di", "si", "r8"])?,
            ..common
        })
    } else if cfg!(target_arch = "aarch64") {
        let x0 = regs.offset("regs")?;
        let function_args = [0, 1, 2, 3, 4, 5].map(|number| x0 + 8 * number);
        // The result of a system call replaces its first argument.
        let mut syscall_args = function_args;
        syscall_args[0] = regs.offset("orig_x0")?;
        Ok(Offsets {
            task_compat: common.task_compat + thread_info.offset("flags")?,
            compat_mask: ARM64_COMPAT,
            regs_ip: regs.offset("pc")?,
            regs_syscall: regs.offset("syscallno")?,
            regs_result: x0,
            regs_goroutine: x0 + 8 * 28,
            regs_fp: x0 + 8 * 29,
            regs_link: x0 + 8 * 30,
            syscall_args,
            compat_args: syscall_args,
            function_args,
            go_args: function_args,
            // The stack pointer follows x30.
            registers: std::array::from_fn(|number| x0 + 8 * number as u32),
            ..common
        })
    } else {
        bail!("the eBPF programs know only x86-64 and arm64")
    }
}

pub fn of_files(btf: &Btf) -> Result<FileOffsets> {
    let of = |name| Struct::find(btf, name);
    let (task, table, file, inode) =
        (of("task_struct")?, of("fdtable")?, of("file")?, of("inode")?);
    let (dentry, mount, sock) = (of("dentry")?, of("mount")?, of("sock_common")?);
    let both = |own, peer| anyhow::Ok([sock.offset(own)?, sock.offset(peer)?]);
    let unix = || {
        let (sock, address) = (of("unix_sock")?, of("unix_address")?);
        anyhow::Ok([
            sock.offset("addr")?,
            sock.offset("peer")?,
            address.offset("len")?,
            address.offset("name")?,
        ])
    };
    let [unix_address, unix_peer, address_len, address_name] = unix().unwrap_or_default();
    Ok(FileOffsets {
        task_files: task.offset("files")?,
        task_fs: task.offset("fs")?,
        fs_root: of("fs_struct")?.offset("root")?,
        files_table: of("files_struct")?.offset("fdt")?,
        table_size: table.offset("max_fds")?,
        table_files: table.offset("fd")?,
        file_path: file.offset("f_path")?,
        file_inode: file.offset("f_inode")?,
        file_private: file.offset("private_data")?,
        inode_number: inode.offset("i_ino")?,
        inode_system: inode.offset("i_sb")?,
        system_magic: of("super_block")?.offset("s_magic")?,
        dentry_parent: dentry.offset("d_parent")?,
        dentry_name: dentry.offset("d_name")?,
        dentry_hash: dentry.offset("d_hash")?,
        mount_own: mount.offset("mnt")?,
        mount_parent: mount.offset("mnt_parent")?,
        mount_point: mount.offset("mnt_mountpoint")?,
        socket_sock: of("socket")?.offset("sk")?,
        sock_family: sock.offset("skc_family")?,
        sock_protocol: of("sock")?.offset("sk_protocol")?,
        sock_ports: both("skc_num", "skc_dport")?,
        sock_ipv4: both("skc_rcv_saddr", "skc_daddr")?,
        sock_ipv6: both("skc_v6_rcv_saddr", "skc_v6_daddr").unwrap_or_default(),
        unix_address,
        unix_peer,
        address_len,
        address_name,
    })
}
