//! Sinks for the formats of other tools: Perfetto, folded stacks and Parquet. Each merges any number
//! of streams.

mod folded;
mod parquet;
mod perfetto;
#[cfg(test)]
mod tests;

pub use folded::{Folded, Weight};
pub use perfetto::Perfetto;

pub use self::parquet::Parquet;
use crate::resolve::symbols::Frame;

/// A frame's function, or else its binary in brackets, as flame graphs have it.
fn label<'a>(frame: &Frame<'a>, room: &'a mut Vec<u8>) -> &'a [u8] {
    match (frame.symbol, frame.dso) {
        (Some(symbol), _) => symbol.name.as_bytes(),
        (None, Some(dso @ [b'[', ..])) => dso,
        (None, Some(dso)) => {
            let name = dso.rsplit(|&byte| byte == b'/').next().unwrap_or(dso);
            room.clear();
            room.extend(b"[".iter().chain(name).chain(b"]"));
            room
        }
        (None, None) => b"[unknown]",
    }
}
