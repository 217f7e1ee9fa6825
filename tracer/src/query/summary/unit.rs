//! What a field's number measures. No format says so, so it is told from names.

use crate::model::span;
use crate::model::tracepoint::{Field, Format};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    Plain,
    Nanoseconds,
    Bytes,
}

/// The system calls whose result is a number of bytes.
const TRANSFERS: &str = "read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 \
    sendto recvfrom sendmsg recvmsg sendfile sendfile64 splice tee vmsplice copy_file_range getrandom";

impl Unit {
    pub fn of(field: &Field, format: &Format) -> Self {
        let name = field.name.strip_prefix("end_").unwrap_or(&field.name);
        let is_transfer = || TRANSFERS.split(' ').any(|call| format.syscall() == Some(call));
        match name {
            _ if span::duration_field(format) == Some(field) => Self::Nanoseconds,
            "runtime" | "delay" if format.system == "sched" => Self::Nanoseconds,
            "bytes" | "bytes_req" | "bytes_alloc" | "nr_bytes" => Self::Bytes,
            "len" | "length" | "size" if field.c_type == "size_t" || format.system == "net" => {
                Self::Bytes
            }
            "ret" | "count" if is_transfer() => Self::Bytes,
            _ if name.ends_with("_ns") => Self::Nanoseconds,
            _ => Self::Plain,
        }
    }
}
