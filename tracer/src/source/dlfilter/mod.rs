//! `--dlfilter`: a shared object, built against perf's `perf_dlfilter.h`, has the last word on each
//! sample.

mod abi;
mod answers;
mod plugin;

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::resolve::symbols::{SymbolOptions, Symbolizer};
use crate::stream::Stream;
use crate::warning::Warnings;

/// Where distributions keep the filters that come with perf.
const PERF_DIRECTORIES: [&str; 2] =
    ["/usr/lib/perf-core/dlfilters", "/usr/libexec/perf-core/dlfilters"];

#[derive(Clone, Debug, Default)]
pub struct DlfilterOptions {
    pub dlfilter: Option<PathBuf>,
    pub dlarg: Vec<OsString>,
}

impl DlfilterOptions {
    /// Loads the filter, if there is one, and starts it. It is stopped when `stream` is dropped.
    pub fn apply(
        &self,
        stream: &mut Stream,
        symbols: &SymbolOptions,
        warnings: &Warnings,
    ) -> Result<()> {
        let Some(file) = &self.dlfilter else { return Ok(()) };
        let arguments = self.dlarg.iter().map(|argument| CString::new(argument.as_bytes()));
        let arguments = arguments.collect::<Result<_, _>>().context("a --dlarg holds a NUL")?;
        let answers = answers::Answers::new(Symbolizer::new(symbols, stream.header())?);
        let mut plugin =
            plugin::Plugin::start(&locate(file), arguments, answers, warnings.clone())?;
        stream.add_user_filter(Box::new(move |item| plugin.keeps(item)));
        Ok(())
    }
}

/// A bare name is looked for here, then among perf's own filters, and never on the library path.
fn locate(file: &Path) -> PathBuf {
    let here = Path::new(".").join(file);
    if file.as_os_str().as_bytes().contains(&b'/') {
        file.into()
    } else if here.exists() {
        here
    } else {
        let mut installed =
            PERF_DIRECTORIES.iter().map(|directory| Path::new(directory).join(file));
        installed.find(|path| path.exists()).unwrap_or(here)
    }
}
