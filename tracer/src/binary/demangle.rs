//! C++ and Rust names as perf shows them: without parameters or hashes.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// A short mangled name can stand for a huge one. Past this size it stays mangled.
const MAX_NAME: usize = 16 << 10;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

pub(super) fn demangle(name: &[u8]) -> Box<str> {
    let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME)]);
    // Neither a version nor `@plt` is part of the mangling.
    let (mangled, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    readable(mangled).map_or_else(|| name.as_ref().into(), |text| (text + suffix).into())
}

fn readable(mangled: &str) -> Option<String> {
    if !mangled.starts_with("_Z") && !mangled.starts_with("_R") {
        return None;
    }
    let mut out = Bounded(String::new());
    if let Ok(rust) = rustc_demangle::try_demangle(mangled) {
        write!(out, "{rust:#}").ok()?;
    } else {
        let options = DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(mangled).ok()?.structured_demangle(&mut out, &options).ok()?;
    }
    Some(out.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names() {
        for (mangled, shown) in [
            ("_ZN4shop4Cart3addEi", "shop::Cart::add"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_Znwm@plt", "operator new@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvNtCs1234_4shop4cart3add", "shop::cart::add"),
            ("_Zbroken", "_Zbroken"),
            ("i", "i"),
        ] {
            assert_eq!(&*demangle(mangled.as_bytes()), shown);
        }
    }
}
