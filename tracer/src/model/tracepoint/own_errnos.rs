//! The errors of the architectures that took their numbers from an older Unix.

use super::Arch;

/// Up to here, and for the kernel's inner errors, all architectures agree.
const FIRST: u64 = 35;
const INNER: std::ops::Range<u64> = 512..1024;
/// `EDQUOT` on MIPS, far beyond the others.
pub(super) const HIGHEST: u64 = 1133;

#[rustfmt::skip]
const MIPS: &[&str] = &[
    "ENOMSG", "EIDRM", "ECHRNG", "EL2NSYNC", "EL3HLT", "EL3RST", "ELNRNG", "EUNATCH", "ENOCSI",
    "EL2HLT", "EDEADLK", "ENOLCK", "", "", "", "EBADE", "EBADR", "EXFULL", "ENOANO", "EBADRQC",
    "EBADSLT", "EDEADLOCK", "", "", "EBFONT", "ENOSTR", "ENODATA", "ETIME", "ENOSR", "ENONET",
    "ENOPKG", "EREMOTE", "ENOLINK", "EADV", "ESRMNT", "ECOMM", "EPROTO", "", "EDOTDOT", "EMULTIHOP",
    "", "", "EBADMSG", "ENAMETOOLONG", "EOVERFLOW", "ENOTUNIQ", "EBADFD", "EREMCHG", "ELIBACC",
    "ELIBBAD", "ELIBSCN", "ELIBMAX", "ELIBEXEC", "EILSEQ", "ENOSYS", "ELOOP", "ERESTART",
    "ESTRPIPE", "ENOTEMPTY", "EUSERS", "ENOTSOCK", "EDESTADDRREQ", "EMSGSIZE", "EPROTOTYPE",
    "ENOPROTOOPT", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "",
    "EPROTONOSUPPORT", "ESOCKTNOSUPPORT", "EOPNOTSUPP", "EPFNOSUPPORT", "EAFNOSUPPORT",
    "EADDRINUSE", "EADDRNOTAVAIL", "ENETDOWN", "ENETUNREACH", "ENETRESET", "ECONNABORTED",
    "ECONNRESET", "ENOBUFS", "EISCONN", "ENOTCONN", "EUCLEAN", "", "ENOTNAM", "ENAVAIL", "EISNAM",
    "EREMOTEIO", "EINIT", "EREMDEV", "ESHUTDOWN", "ETOOMANYREFS", "ETIMEDOUT", "ECONNREFUSED",
    "EHOSTDOWN", "EHOSTUNREACH", "EALREADY", "EINPROGRESS", "ESTALE", "", "", "", "", "", "",
    "ECANCELED", "ENOMEDIUM", "EMEDIUMTYPE", "ENOKEY", "EKEYEXPIRED", "EKEYREVOKED", "EKEYREJECTED",
    "EOWNERDEAD", "ENOTRECOVERABLE", "ERFKILL", "EHWPOISON",
];

#[rustfmt::skip]
const SPARC: &[&str] = &[
    "", "EINPROGRESS", "EALREADY", "ENOTSOCK", "EDESTADDRREQ", "EMSGSIZE", "EPROTOTYPE",
    "ENOPROTOOPT", "EPROTONOSUPPORT", "ESOCKTNOSUPPORT", "EOPNOTSUPP", "EPFNOSUPPORT",
    "EAFNOSUPPORT", "EADDRINUSE", "EADDRNOTAVAIL", "ENETDOWN", "ENETUNREACH", "ENETRESET",
    "ECONNABORTED", "ECONNRESET", "ENOBUFS", "EISCONN", "ENOTCONN", "ESHUTDOWN", "ETOOMANYREFS",
    "ETIMEDOUT", "ECONNREFUSED", "ELOOP", "ENAMETOOLONG", "EHOSTDOWN", "EHOSTUNREACH", "ENOTEMPTY",
    "EPROCLIM", "EUSERS", "EDQUOT", "ESTALE", "EREMOTE", "ENOSTR", "ETIME", "ENOSR", "ENOMSG",
    "EBADMSG", "EIDRM", "EDEADLK", "ENOLCK", "ENONET", "ERREMOTE", "ENOLINK", "EADV", "ESRMNT",
    "ECOMM", "EPROTO", "EMULTIHOP", "EDOTDOT", "EREMCHG", "ENOSYS", "ESTRPIPE", "EOVERFLOW",
    "EBADFD", "ECHRNG", "EL2NSYNC", "EL3HLT", "EL3RST", "ELNRNG", "EUNATCH", "ENOCSI", "EL2HLT",
    "EBADE", "EBADR", "EXFULL", "ENOANO", "EBADRQC", "EBADSLT", "EDEADLOCK", "EBFONT", "ELIBEXEC",
    "ENODATA", "ELIBBAD", "ENOPKG", "ELIBACC", "ENOTUNIQ", "ERESTART", "EUCLEAN", "ENOTNAM",
    "ENAVAIL", "EISNAM", "EREMOTEIO", "EILSEQ", "ELIBMAX", "ELIBSCN", "ENOMEDIUM", "EMEDIUMTYPE",
    "ECANCELED", "ENOKEY", "EKEYEXPIRED", "EKEYREVOKED", "EKEYREJECTED", "EOWNERDEAD",
    "ENOTRECOVERABLE", "ERFKILL", "EHWPOISON",
];

/// Whether this number may mean something else here than on most architectures.
#[inline]
pub(super) fn differs(arch: Option<Arch>, errno: u64) -> bool {
    matches!(arch, None | Some(Arch::Mips | Arch::Mips64 | Arch::Sparc | Arch::Sparc64))
        && errno >= FIRST
        && !INNER.contains(&errno)
}

pub(super) fn name(arch: Arch, errno: u64) -> Option<&'static str> {
    let names = match arch {
        Arch::Mips | Arch::Mips64 if errno == HIGHEST => return Some("EDQUOT"),
        Arch::Mips | Arch::Mips64 => MIPS,
        _ => SPARC,
    };
    let place = usize::try_from(errno.checked_sub(FIRST)?).ok()?;
    names.get(place).copied().filter(|name| !name.is_empty())
}
