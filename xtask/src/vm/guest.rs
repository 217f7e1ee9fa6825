//! Boots one guest, runs one command in it, and reads the verdict off its console.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::kernel::Series;
use crate::cross::Arch;
use crate::install;
use crate::shell::{Run, cache, command, fresh_folder, lock, root, say, target};

struct Machine {
    package: &'static str,
    qemu: &'static str,
    board: &'static str,
    console: &'static str,
    /// `max` has features that are slow to emulate and that no test needs.
    emulated_cpu: &'static str,
}

const ARM64: Machine = Machine {
    package: "qemu-system-arm",
    qemu: "qemu-system-aarch64",
    board: "virt,gic-version=max",
    console: "ttyAMA0",
    emulated_cpu: "neoverse-n1",
};
const X86_64: Machine = Machine {
    package: "qemu-system-x86",
    qemu: "qemu-system-x86_64",
    board: "pc",
    console: "ttyS0",
    emulated_cpu: "Nehalem",
};

/// What a guest of another architecture has in place of the host's /usr.
const SYSTEM: &str = "bash binutils busybox-static coreutils dash findutils gcc grep libc-bin \
    libc6-dbg libc6-dev libstdc++6 linux-perf mount procps python3 sed strace systemtap-sdt-dev \
    util-linux";

/// init.sh prints this, then the command's status.
const VERDICT: &str = "guest verdict: ";
const KERNEL_FAULTS: [&str; 3] = ["Kernel panic", "] BUG: ", "] Oops"];
/// When one emulated CPU translates code that another is patching, Debian 12's own QEMU can keep the
/// breakpoint that the kernel had put there for a moment. Enabling a tracepoint patches code.
const STALE_BREAKPOINT: &str = " int3: 0000 [#1]";
const MOST_BOOTS: usize = 8;

pub struct Guest {
    series: Series,
    machine: Machine,
    kernel: PathBuf,
    /// Its programs, unless it can run the host's.
    system: Option<PathBuf>,
    /// The files of a newer QEMU, unless it could not be had.
    backport: Option<PathBuf>,
    /// Whether the console is shown only at the end, as another guest runs beside this one.
    pub quiet: bool,
}

impl Guest {
    pub fn prepare(series: Series) -> Result<Self> {
        install::packages(&["busybox-static", "cpio"])?;
        let arch = series.arch();
        let machine = if arch == Arch::Arm64 { ARM64 } else { X86_64 };
        let parts = [machine.package, "qemu-system-data", "seabios"];
        let backport = install::backported(machine.package, &parts);
        if let Err(error) = &backport {
            say(format_args!("{error:#}; taking the system's QEMU in place of the backport"));
            install::packages(&[machine.package])?;
        }
        let packages = Vec::from_iter(SYSTEM.split_whitespace());
        let system = (arch != Arch::HOST).then(|| install::system("bookworm", arch, &packages));
        let (kernel, system, backport) = (series.fetch()?, system.transpose()?, backport.ok());
        Ok(Self { series, machine, kernel, system, backport, quiet: false })
    }

    /// Runs `job` as root in the checkout, with only the variables that were set on it.
    pub fn run(&self, job: &Command, limit: Duration) -> Result<()> {
        let name = self.series.name();
        let kvm = self.system.is_none() && self.kvm_works()?;
        let mut console = self.boot(job, limit, kvm)?;
        for _ in 1..MOST_BOOTS {
            if !kvm && console.contains(STALE_BREAKPOINT) {
                say("the emulator ran code that the kernel had replaced; starting again");
                console = self.boot(job, limit, kvm)?;
            }
        }
        let faulted = KERNEL_FAULTS.iter().any(|fault| console.contains(fault));
        ensure!(!faulted, "Linux {name} had a kernel fault");
        match console.lines().rev().find_map(|line| line.strip_prefix(VERDICT)) {
            Some("0") => Ok(()),
            Some(status) => bail!("status {status} on Linux {name}"),
            None => bail!("Linux {name} stopped without a verdict"),
        }
    }

    /// Gives what the guest wrote to its console.
    fn boot(&self, job: &Command, limit: Duration, kvm: bool) -> Result<String> {
        let name = self.series.name();
        say(format_args!("booting Linux {name} ({})", if kvm { "KVM" } else { "emulated" }));
        let share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
        let mut qemu = self
            .qemu(kvm)
            .args(["-serial", "stdio", "-virtfs", share, "-initrd"])
            .arg(self.initramfs(job)?)
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;
        let console = qemu.stdout.take().expect("stdout is a pipe");
        let quiet = self.quiet;
        let console = thread::spawn(move || echo(console, quiet));
        let ended = ends_within(&mut qemu, limit)?;
        let console = console.join().expect("echo does not panic")?;
        ensure!(ended, "Linux {name} was still running after {} s", limit.as_secs());
        Ok(console)
    }

    fn qemu(&self, kvm: bool) -> Command {
        let (accelerator, cpu) =
            if kvm { ("kvm", "host") } else { ("tcg,thread=multi", self.machine.emulated_cpu) };
        let options = "quiet panic=-1 oops=panic cpu0_hotplug mitigations=off cryptomgr.notests init_on_alloc=0";
        let own = self.series.options();
        let programs = self.backport.as_ref().map(|tree| tree.join("usr/bin"));
        let mut qemu = command(programs.unwrap_or_default().join(self.machine.qemu));
        if let Some(tree) = &self.backport {
            for firmware in ["usr/share/qemu", "usr/share/seabios"] {
                qemu.arg("-L").arg(tree.join(firmware));
            }
        }
        qemu.args(["-machine", self.machine.board, "-accel", accelerator, "-cpu", cpu])
            .args("-smp 4 -m 3G -nodefaults -nic none -display none -no-reboot".split(' '))
            .args([
                "-append",
                &format!("console={} {options} {own}", self.machine.console),
                "-kernel",
            ])
            .arg(self.kernel.join("vmlinuz"));
        qemu
    }

    /// Inside another virtual machine, /dev/kvm may open and yet run nothing. A kernel with no
    /// root that panics within seconds shows that it works. The answer holds until the host reboots.
    fn kvm_works(&self) -> Result<bool> {
        if File::options().read(true).write(true).open("/dev/kvm").is_err() {
            return Ok(false);
        }
        let _lock = lock("trial of KVM")?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let note = cache()?.join("kvm");
        let noted = fs::read_to_string(&note).unwrap_or_default();
        if let Some(answer) = noted.strip_prefix(&boot) {
            return Ok(answer == "true");
        }
        let mut trial = self.qemu(true).stderr(Stdio::null()).spawn()?;
        let works = ends_within(&mut trial, Duration::from_secs(6))? && trial.wait()?.success();
        fs::write(note, format!("{boot}{works}"))?;
        Ok(works)
    }

    fn initramfs(&self, job: &Command) -> Result<PathBuf> {
        let tree = target().join("guest").join(self.series.name()).join("tree");
        fresh_folder(&tree)?;
        let system = self.system.as_deref().unwrap_or(Path::new("/"));
        fs::copy(system.join("bin/busybox"), tree.join("busybox"))?;
        fs::write(tree.join("system"), system.as_os_str().as_encoded_bytes())?;
        command("cp").arg("-r").arg(self.kernel.join("modules")).arg(&tree).run()?;
        fs::write(tree.join("init"), include_str!("init.sh"))?;
        fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;

        let words: Vec<String> = job.words().iter().map(|word| quoted(word)).collect();
        let checkout = quoted(&root().display().to_string());
        fs::write(tree.join("job"), format!("cd {checkout} && exec env {}\n", words.join(" ")))?;
        fs::write(tree.join("keep"), needed_in_tmp(job))?;

        let pack = "find . | cpio --quiet --create --format=newc --owner=0:0 > ../initramfs";
        command("sh").args(["-c", pack]).current_dir(&tree).run()?;
        Ok(tree.with_file_name("initramfs"))
    }
}

/// The guest has a /tmp of its own. These are the entries of the host's that `job` needs there.
fn needed_in_tmp(job: &Command) -> String {
    let values = job.get_envs().filter_map(|(_, value)| value.map(PathBuf::from));
    let mut entries: Vec<String> = (values.chain([root(), target()]))
        .filter(|path| path.exists())
        .filter_map(|path| {
            let entry = Path::new(path.strip_prefix("/tmp").ok()?.iter().next()?);
            Some(format!("{}\n", entry.display()))
        })
        .collect();
    entries.sort();
    entries.dedup();
    entries.concat()
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Shows the console, as it comes unless `quiet` is set, and gives all of it.
fn echo(mut console: impl Read, quiet: bool) -> io::Result<String> {
    let show = |text: &[u8]| {
        // With nobody reading our output, the guest must still run to its end.
        let _ = io::stdout().write_all(text).and_then(|()| io::stdout().flush());
    };
    let (mut all, mut chunk, mut shown) = (Vec::new(), [0; 4096], 0);
    while let count @ 1.. = console.read(&mut chunk)? {
        all.extend(chunk[..count].iter().filter(|&&byte| byte != b'\r'));
        if !quiet {
            show(&all[shown..]);
            shown = all.len();
        }
    }
    show(&all[shown..]);
    Ok(String::from_utf8_lossy(&all).into_owned())
}

/// Whether `child` ends by itself in time. If not, it is killed.
fn ends_within(child: &mut Child, limit: Duration) -> Result<bool> {
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > limit {
            child.kill()?;
            child.wait()?;
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(true)
}
