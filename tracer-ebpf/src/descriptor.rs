//! What a descriptor is, as text: a path from its task's own root, or else a kind and a number.

use crate::kernel::{self, read};
use crate::limit;
use crate::maps::config;
use crate::work::{MIDDLE, Work, bounded, put_number, work};

/// The magic numbers of file systems.
const PIPES: u64 = 0x5049_5045;
const SOCKETS: u64 = 0x534f_434b;
const ANONYMOUS: u64 = 0x0904_1934;
const PIDS: u64 = 0x5049_4446;
const NAMESPACES: u64 = 0x6e73_6673;
const TMPFS: u64 = 0x0102_1994;
const HUGETLBFS: u64 = 0x9584_58f6;

/// The most folders and mounts on the way to the root.
const STEPS: u32 = 200;
const NAME_MAX: u64 = 255;
/// The first place of a path that leaves room for its two marks.
const FRONT: u64 = MIDDLE - limit::LONG as u64 + 16;

/// Places in [`Work::state`]: where the walk is, the root of that mount, and the task's root.
const DENTRY: usize = 0;
const MOUNT: usize = 1;
const MOUNT_ROOT: usize = 2;
const ROOT_MOUNT: usize = 3;
const ROOT: usize = 4;

/// What a step gives.
const MORE: u64 = 0;
const WHOLE: u64 = 1;
const CUT: u64 = 2;

/// Reads a member of one of the kernel's structs.
macro_rules! member {
    ($address:expr, $($offset:tt)+) => {
        $crate::kernel::read($address + u64::from($crate::maps::config!(files.$($offset)+)))
    };
}
pub(crate) use member;

/// Gives 0 if it is not open, and the address of its file if it is a socket, whose text is then still
/// to be put. The verifier checks this once, whoever calls it, and so it does the next.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_descriptor(fd: u64) -> u64 {
    let (Some(work), task) = (work(), kernel::current_task()) else { return 0 };
    let files: u64 = member!(task, task_files);
    let table: u64 = member!(files, files_table);
    let (size, array): (u32, u64) = (member!(table, table_size), member!(table, table_files));
    let file: u64 = if (fd as u32) < size { read(array + 8 * u64::from(fd as u32)) } else { 0 };
    if file == 0 {
        return 0;
    }
    let [mount, dentry]: [u64; 2] = member!(file, file_path);
    let (parent, mount_root): (u64, u64) = (member!(dentry, dentry_parent), read(mount));
    if parent == dentry && dentry != mount_root {
        return put_unmounted(work, file, dentry);
    }
    let fs: u64 = member!(task, task_fs);
    let [root_mount, root]: [u64; 2] = member!(fs, fs_root);
    work.state = [dentry, mount, mount_root, root_mount, root];
    let mut outcome = MORE;
    for _ in 0..STEPS {
        outcome = step_to_root();
        if outcome != MORE {
            break;
        }
    }
    if outcome != WHOLE {
        work.start -= 3;
        work.at(work.start)[..3].copy_from_slice(b"...");
    } else if kernel::load(&work.start) == MIDDLE {
        work.put(b"/");
    }
    let [_, link]: [u64; 2] = member!(dentry, dentry_hash);
    if link == 0 && parent != dentry {
        work.put(b" (deleted)");
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn step_to_root() -> u64 {
    let Some(work) = work() else { return CUT };
    let (dentry, own) = (work.state[DENTRY], u64::from(config!(files.mount_own)));
    if dentry == work.state[ROOT] && work.state[MOUNT] == work.state[ROOT_MOUNT] {
        return WHOLE;
    }
    if dentry == work.state[MOUNT_ROOT] {
        let mount = work.state[MOUNT] - own;
        let parent: u64 = member!(mount, mount_parent);
        (work.state[DENTRY], work.state[MOUNT]) = (member!(mount, mount_point), parent + own);
        work.state[MOUNT_ROOT] = read(parent + own);
        return if parent == mount { WHOLE } else { MORE };
    }
    let (parent, [hash_and_len, name]): (u64, [u64; 2]) =
        (member!(dentry, dentry_parent), member!(dentry, dentry_name));
    let len = hash_and_len >> 32;
    if parent == dentry || len > NAME_MAX || work.start < FRONT + len {
        return CUT;
    }
    (work.start, work.state[DENTRY]) = (work.start - len - 1, parent);
    let to = work.at(work.start);
    to[0] = b'/';
    kernel::copy(to[1..].as_mut_ptr(), bounded(len), name);
    MORE
}

/// For a file that is in no folder.
#[inline(always)]
fn put_unmounted(work: &mut Work, file: u64, dentry: u64) -> u64 {
    let inode: u64 = member!(file, file_inode);
    let system: u64 = member!(inode, inode_system);
    let [_, name]: [u64; 2] = member!(dentry, dentry_name);
    let put_name = |work: &mut Work| {
        let len = kernel::copy_string(work.next(), NAME_MAX, name);
        work.advance(len.max(1) as u64 - 1);
    };
    let magic: u64 = member!(system, system_magic);
    match magic {
        PIPES => work.put(b"pipe"),
        NAMESPACES => work.put(b"ns"),
        SOCKETS => return file,
        PIDS => {
            work.put(b"anon_inode:[pidfd]");
            return 1;
        }
        ANONYMOUS => {
            work.put(b"anon_inode:");
            put_name(work);
            return 1;
        }
        TMPFS | HUGETLBFS => {
            work.put(b"/");
            put_name(work);
            work.put(b" (deleted)");
            return 1;
        }
        _ => return 0,
    }
    put_inode(file)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_inode(file: u64) -> u64 {
    let (Some(work), inode): (_, u64) = (work(), member!(file, file_inode)) else { return 0 };
    work.put(b":[");
    put_number(member!(inode, inode_number), 0);
    work.put(b"]");
    1
}
