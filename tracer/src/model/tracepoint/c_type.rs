//! C's integer types, and the kernel's names for them.

use super::Target;

/// An integer type of 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int {
    pub size: u8,
    pub signed: bool,
}

impl Int {
    pub(super) const BYTE: Self = Self::unsigned(1);

    pub(super) const fn unsigned(size: u8) -> Self {
        Self { size, signed: false }
    }

    pub(super) const fn signed(size: u8) -> Self {
        Self { size, signed: true }
    }

    /// Cuts a number to this type, and widens it again by its sign.
    #[inline]
    pub fn wrap(self, number: u64) -> u64 {
        let shift = 64 - 8 * u32::from(self.size);
        if self.signed {
            ((number << shift) as i64 >> shift) as u64
        } else {
            number << shift >> shift
        }
    }

    /// The number at the start of `bytes`, widened by its sign.
    #[inline]
    pub fn read(self, bytes: &[u8], target: Target) -> Option<u64> {
        let number = match self.size {
            8 => u64::from_le_bytes(*bytes.first_chunk()?),
            4 => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            2 => u16::from_le_bytes(*bytes.first_chunk()?).into(),
            _ => (*bytes.first()?).into(),
        };
        let swapped = || number.swap_bytes() >> (64 - 8 * u32::from(self.size));
        Some(self.wrap(if target.big_endian { swapped() } else { number }))
    }

    /// The type that a declaration names, if it is C's own or a typedef that is part of the ABI.
    pub fn named(c_type: &str, target: Target) -> Option<Self> {
        if is_pointer(c_type) {
            return Some(target.long(false));
        }
        let words =
            || c_type.split_whitespace().filter(|word| !matches!(*word, "const" | "volatile"));
        let count = |wanted| words().filter(|&word| word == wanted).count();
        let signed = count("unsigned") == 0;
        Some(match words().next()?.trim_start_matches("__") {
            "signed" | "unsigned" | "char" | "short" | "int" | "long" => match count("long") {
                0 if count("char") > 0 => Self { size: 1, signed: count("signed") > 0 },
                0 if count("short") > 0 => Self { size: 2, signed },
                0 => Self { size: 4, signed },
                1 => target.long(signed),
                _ => Self { size: 8, signed },
            },
            "enum" => Self::unsigned(4),
            typedef => return Self::typedef(typedef.trim_start_matches("kernel_"), target),
        })
    }

    fn typedef(name: &str, target: Target) -> Option<Self> {
        Some(match name {
            "u8" | "uint8_t" | "u_char" | "bool" | "_Bool" => Self::BYTE,
            "s8" | "int8_t" => Self::signed(1),
            "u16" | "uint16_t" | "le16" | "be16" | "ushort" => Self::unsigned(2),
            "umode_t" | "old_uid_t" | "old_gid_t" => Self::unsigned(2),
            "s16" | "int16_t" => Self::signed(2),
            "u32" | "uint32_t" | "le32" | "be32" | "uint" | "u_int" => Self::unsigned(4),
            "uid_t" | "gid_t" | "qid_t" | "dev_t" | "gfp_t" | "fmode_t" => Self::unsigned(4),
            "s32" | "int32_t" | "pid_t" | "clockid_t" | "timer_t" | "mqd_t" => Self::signed(4),
            "key_t" | "key_serial_t" | "rwf_t" => Self::signed(4),
            "u64" | "uint64_t" | "le64" | "be64" | "sector_t" => Self::unsigned(8),
            "s64" | "int64_t" | "loff_t" | "ktime_t" | "time64_t" => Self::signed(8),
            "size_t" | "ulong" | "uintptr_t" | "aio_context_t" | "pgoff_t" => target.long(false),
            "ssize_t" | "off_t" | "time_t" | "ptrdiff_t" => target.long(true),
            _ => return None,
        })
    }
}

pub(super) fn is_pointer(c_type: &str) -> bool {
    const TYPEDEFS: [&str; 3] = ["cap_user_header_t", "cap_user_data_t", "__sighandler_t"];
    c_type.contains('*') || TYPEDEFS.iter().any(|name| c_type.ends_with(name))
}

pub(super) fn is_char(c_type: &str) -> bool {
    matches!(c_type, "char" | "const char")
}
