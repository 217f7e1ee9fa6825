//! What the running kernel knows that its format files leave out.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::model::tracepoint::{Format, KernelStrings};
use crate::sys::btf::Btf;

/// `None` for a name to which two source files give different values.
type Enumerators = FxHashMap<Box<[u8]>, Option<i64>>;

/// It reads nothing until a format needs it.
#[derive(Default)]
pub struct RunningKernel {
    btf: OnceLock<Option<(Enumerators, Btf)>>,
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
        format.unknown_constants().first()?;
        let read_kernel = || Btf::read("vmlinux").ok().map(|btf| (enumerators(&btf, None), btf));
        let (in_kernel, kernel) = self.btf.get_or_init(read_kernel).as_ref()?;
        // A module's tracepoints are mostly in a system of its name.
        let module = Btf::read(&format.system).map(|module| enumerators(&module, Some(kernel)));
        let in_module = module.unwrap_or_default();
        let value =
            |name: &str| *in_module.get(name.as_bytes()).or(in_kernel.get(name.as_bytes()))?;
        format.with_constants(value).ok()
    }
}

fn enumerators(btf: &Btf, base: Option<&Btf>) -> Enumerators {
    let mut values = Enumerators::default();
    for (name, value) in btf.enumerators(base) {
        values.entry(name.into()).or_insert(Some(value)).take_if(|known| *known != value);
    }
    values
}

impl std::fmt::Debug for RunningKernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("RunningKernel").finish_non_exhaustive()
    }
}
