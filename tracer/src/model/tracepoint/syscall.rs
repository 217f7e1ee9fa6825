//! The names of syscalls and errors, by architecture.

use syscalls::Errno;

use super::own_errnos;
use super::signature::call_name;

macro_rules! architectures {
    ($($name:ident: $module:ident, $machine:literal, $bits:literal;)*) => {
        /// A numbering of syscalls.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Arch { $($name,)* }

        impl Arch {
            const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its `EM_*` number.
            pub fn elf_machine(self) -> u16 {
                match self { $(Self::$name => $machine,)* }
            }

            pub fn is_64_bit(self) -> bool {
                match self { $(Self::$name => $bits == 64,)* }
            }

            #[inline]
            fn listed_name(self, number: usize) -> Option<&'static str> {
                match self { $(Self::$name => syscalls::$module::Sysno::new(number).map(|call| call.name()),)* }
            }

            fn numbers(self) -> std::ops::RangeInclusive<i32> {
                match self {
                    $(Self::$name => syscalls::$module::Sysno::first().id()..=syscalls::$module::Sysno::last().id(),)*
                }
            }
        }
    };
}

architectures! {
    X86_64: x86_64, 62, 64;
    X86: x86, 3, 32;
    Aarch64: aarch64, 183, 64;
    Arm: arm, 40, 32;
    Riscv64: riscv64, 243, 64;
    Riscv32: riscv32, 243, 32;
    PowerPc64: powerpc64, 21, 64;
    PowerPc: powerpc, 20, 32;
    S390x: s390x, 22, 64;
    LoongArch64: loongarch64, 258, 64;
    Mips64: mips64, 8, 64;
    Mips: mips, 8, 32;
    Sparc64: sparc64, 43, 64;
    Sparc: sparc, 2, 32;
}

impl Arch {
    pub fn host() -> Option<Self> {
        Self::named(std::env::consts::ARCH)
    }

    /// By what `uname -m` prints.
    pub fn named(machine: &str) -> Option<Self> {
        Some(match machine {
            "x86_64" => Self::X86_64,
            "i386" | "i486" | "i586" | "i686" | "x86" => Self::X86,
            "aarch64" | "aarch64_be" | "arm64" => Self::Aarch64,
            "riscv64" => Self::Riscv64,
            "riscv32" => Self::Riscv32,
            "ppc64" | "ppc64le" | "powerpc64" => Self::PowerPc64,
            "ppc" | "powerpc" => Self::PowerPc,
            "s390x" => Self::S390x,
            "loongarch64" => Self::LoongArch64,
            "mips64" => Self::Mips64,
            "mips" => Self::Mips,
            "sparc64" => Self::Sparc64,
            "sparc" => Self::Sparc,
            _ if machine.starts_with("arm") => Self::Arm,
            _ => return None,
        })
    }

    /// By `EM_*` number. Where one number stands for both widths, `is_64_bit` decides.
    pub fn of_elf_machine(machine: u16, is_64_bit: bool) -> Option<Self> {
        let candidates = Self::ALL.iter().copied().filter(|arch| arch.elf_machine() == machine);
        candidates.max_by_key(|arch| arch.is_64_bit() == is_64_bit)
    }

    /// The numbering that 32-bit programs use on this kernel.
    pub fn compat(self) -> Option<Self> {
        Some(match self {
            Self::X86_64 => Self::X86,
            Self::Aarch64 => Self::Arm,
            Self::Riscv64 => Self::Riscv32,
            Self::PowerPc64 => Self::PowerPc,
            Self::Mips64 => Self::Mips,
            Self::Sparc64 => Self::Sparc,
            Self::S390x | Self::LoongArch64 => return None,
            narrow => narrow,
        })
    }

    #[inline]
    pub fn syscall_name(self, number: u64) -> Option<&'static str> {
        Some(match self.listed_name(number.try_into().ok()?)? {
            "r#break" => "break",
            "fstatat" if self.is_64_bit() => "newfstatat",
            name => name,
        })
    }

    /// Every call, with its number.
    pub fn syscalls(self) -> impl Iterator<Item = (&'static str, u64)> {
        self.numbers()
            .filter_map(move |number| Some((self.syscall_name(number as u64)?, number as u64)))
    }

    /// Takes the call's name or its tracepoint's.
    pub fn syscall_number(self, name: &str) -> Option<u64> {
        let find = |name| self.syscalls().find(|(call, _)| *call == name).map(|(_, number)| number);
        find(name).or_else(|| find(call_name(name)))
    }
}

/// The name of a positive error number. Without an architecture, only of those that all share.
#[inline]
pub fn errno_name(arch: Option<Arch>, errno: u64) -> Option<&'static str> {
    if errno > 4095 {
        return None;
    }
    if own_errnos::differs(arch, errno) {
        return own_errnos::name(arch?, errno);
    }
    Errno::new(errno as i32).name()
}

/// What an error means, in the C library's words.
pub fn errno_text(name: &str) -> Option<String> {
    let number = errno_number(Arch::host(), name).filter(|&it| it < 512)?;
    let text = std::io::Error::from_raw_os_error(number as i32).to_string();
    Some(text.split(" (os error").next()?.into())
}

/// Every error, with its positive number.
pub fn errnos(arch: Option<Arch>) -> impl Iterator<Item = (&'static str, u64)> {
    const SYNONYMS: [(&str, &str); 2] = [("EWOULDBLOCK", "EAGAIN"), ("ENOTSUP", "EOPNOTSUPP")];
    let named =
        (1..=own_errnos::HIGHEST).filter_map(move |errno| Some((errno_name(arch, errno)?, errno)));
    let synonyms = named.clone().filter_map(|(name, errno)| {
        SYNONYMS.iter().find(|(_, usual)| *usual == name).map(|&(synonym, _)| (synonym, errno))
    });
    named.chain(synonyms)
}

pub fn errno_number(arch: Option<Arch>, name: &str) -> Option<u64> {
    errnos(arch).find(|(known, _)| *known == name).map(|(_, errno)| errno)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_both_ways_in_each_numbering() {
        assert_eq!(Arch::X86_64.syscall_name(20), Some("writev"));
        assert_eq!(Arch::X86_64.compat().unwrap().syscall_name(20), Some("getpid"));
        assert_eq!(Arch::X86_64.syscall_name(u64::MAX), None);
        assert_eq!(Arch::X86_64.syscall_number("newuname"), Some(63));
        assert_eq!(Arch::X86_64.syscall_number("umount"), Some(166));
        assert_eq!(Arch::X86.syscall_number("umount"), Some(22));
        assert_eq!(Arch::named("aarch64").unwrap().syscall_number("newfstatat"), Some(79));
        assert_eq!(Arch::of_elf_machine(243, false), Some(Arch::Riscv32));
        assert_eq!(errno_name(Some(Arch::Arm), 110), Some("ETIMEDOUT"));
        assert_eq!(errno_name(Some(Arch::Mips), 110), None);
        assert_eq!(errno_name(Some(Arch::Sparc64), 60), Some("ETIMEDOUT"));
        assert_eq!(errno_number(Some(Arch::Mips), "ENOTSUP"), Some(122));
        assert_eq!(errno_number(None, "ENOENT"), Some(2));
    }
}
