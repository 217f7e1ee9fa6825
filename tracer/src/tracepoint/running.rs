//! What the running kernel knows that its format files leave out.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::btf::Btf;
use super::{Format, KernelStrings};

/// It reads nothing until a format needs it.
#[derive(Default)]
pub struct RunningKernel {
    btf: OnceLock<Option<Btf>>,
    strings: OnceLock<Arc<KernelStrings>>,
}

impl RunningKernel {
    /// Gives one of this kernel's formats the values of its enumerators, and the strings that its
    /// records point to. What cannot be read costs only decoded values.
    pub fn complete(&self, format: Format, printk_formats: impl FnOnce() -> Vec<u8>) -> Format {
        let mut format = self.with_enumerators(&format).unwrap_or(format);
        if format.needs_strings() {
            format.strings = Arc::clone(
                self.strings.get_or_init(|| Arc::new(KernelStrings::parse(&printk_formats()))),
            );
        }
        format
    }

    fn with_enumerators(&self, format: &Format) -> Option<Format> {
        let names = Some(format.unknown_constants()).filter(|names| !names.is_empty())?;
        let kernel = self.btf.get_or_init(|| Btf::read("vmlinux").ok()).as_ref()?;
        // A module's tracepoints are mostly in a system of its name.
        let module = Btf::read(&format.system).ok();
        let in_module = module.iter().flat_map(|module| module.enumerators(Some(kernel)));
        let mut values: FxHashMap<&[u8], Vec<i64>> =
            names.iter().map(|name| (name.as_bytes(), Vec::new())).collect();
        for (name, value) in kernel.enumerators(None).chain(in_module) {
            values.get_mut(name).into_iter().for_each(|values| values.push(value));
        }
        // Two source files may give one name different values, and then it is not known.
        let value = |name: &str| {
            let (first, others) = values.get(name.as_bytes())?.split_first()?;
            others.iter().all(|other| other == first).then_some(*first)
        };
        format.with_constants(value).ok()
    }
}

impl std::fmt::Debug for RunningKernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("RunningKernel").finish_non_exhaustive()
    }
}
