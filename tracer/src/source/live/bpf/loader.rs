//! The maps of one trace, and the loading of programs that use them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::Map;
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;

use super::abi::{Config, SpanKey};
use super::abilities::cannot_load;
use super::generate::{DATA, Generated, SpanMap};
use super::link::{Library, MAX_FUNCTIONS, MAX_INSTRUCTIONS};
use crate::source::live::request::Request;
use crate::sys::bpf::{self, MapType, Plain, ProgramType};
use crate::sys::shared::SharedMemory;
use crate::warning::Warnings;

/// Built from tracer-ebpf by `cargo xtask ebpf`.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("programs.bpf.o");

pub type OpenSpans = bpf::HashMap<{ size_of::<SpanKey>() }>;

pub struct Loader {
    /// It has made the library's maps, and loads the programs that are not generated.
    pub ebpf: Ebpf,
    library: Library,
    pub span_maps: Vec<(&'static str, OpenSpans)>,
    /// With `-v`.
    logger: Option<(EbpfLogger<Logger>, Warnings)>,
}

impl Loader {
    /// `sizes` are those of the library's maps that depend on the trace.
    pub fn new(request: &Request, config: &Config, sizes: &[(&str, u32)]) -> Result<Self> {
        let log_level = if request.verbose { u8::MAX } else { 0 };
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .verifier_log_level(aya::VerifierLogLevel::DISABLE)
            .override_global("CONFIG", config.bytes(), true)
            .override_global("AYA_LOG_LEVEL", &log_level, true);
        for &(name, entries) in sizes {
            loader.map_max_entries(name, entries);
        }
        let mut ebpf = loader.load(OBJECT).with_context(cannot_load)?;
        let logger = request.verbose.then(|| {
            let logger = EbpfLogger::init_with_logger(&mut ebpf, Logger(request.warnings.clone()));
            logger.map(|logger| (logger, request.warnings.clone()))
        });
        let logger = logger.transpose()?;
        Ok(Self { ebpf, library: Library::parse(OBJECT)?, span_maps: Vec::new(), logger })
    }

    pub fn add_map(&mut self, SpanMap { name, value_size, entries }: SpanMap) -> Result<()> {
        let map =
            OpenSpans::new(value_size, entries).context("cannot make eBPF's map of open spans")?;
        self.span_maps.push((name, map));
        Ok(())
    }

    pub fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let own = self.span_maps.iter().find(|(own, _)| *own == name).map(|(_, map)| map.as_fd());
        match self.ebpf.map(name) {
            Some(
                Map::Array(data)
                | Map::CgroupArray(data)
                | Map::HashMap(data)
                | Map::PerCpuArray(data)
                | Map::PerfEventArray(data)
                | Map::RingBuf(data),
            ) => Ok(data.fd().as_fd()),
            _ => own.with_context(|| format!("there is no eBPF map {name}")),
        }
    }

    pub fn share(&self, name: &str, len: usize) -> Result<SharedMemory> {
        SharedMemory::map(self.map(name)?, len).with_context(|| format!("cannot map {name}"))
    }

    /// A new copy of one of the object's own programs.
    pub fn load_fixed(&mut self, name: &str) -> Result<OwnedFd> {
        let program =
            self.ebpf.program_mut(name).with_context(|| format!("no eBPF program {name}"))?;
        let program: &mut RawTracePoint = program.try_into()?;
        program.load().with_context(|| format!("the kernel refused the eBPF program {name}"))?;
        let copy = program.fd()?.as_fd().try_clone_to_owned()?;
        program.unload()?;
        Ok(copy)
    }

    /// `purpose` says which events it is for.
    pub fn load(&self, program: &Generated, kind: ProgramType, purpose: &str) -> Result<OwnedFd> {
        let Generated { functions, data } = program;
        let log = |text: String| self.logger.iter().for_each(|(_, to)| to.info(text.as_str()));
        if self.logger.is_some() {
            let listing: String = functions.iter().map(|it| format!("\n{it}")).collect();
            log(format!("ebpf: the program for {purpose}:{listing}"));
        }
        let too_large = || {
            anyhow!(
                "the eBPF program for {purpose} would be too large (its limits are {MAX_FUNCTIONS} \
                 functions, {MAX_INSTRUCTIONS} instructions and the patience of the kernel's \
                 verifier): give fewer events a filter of their own, or shorten the filters"
            )
        };
        let tables = (!data.is_empty()).then(|| {
            let map = bpf::create_map(MapType::Array, 4, data.len() as u32, 1)?;
            bpf::set_element(map.as_fd(), 0, data).map(|()| map)
        });
        let tables = tables.transpose().context("cannot give eBPF the tables of its filters")?;
        let map = |name: &str| match &tables {
            Some(tables) if name == DATA => Ok(tables.as_raw_fd()),
            _ => Ok(self.map(name)?.as_raw_fd()),
        };
        let linked = self.library.link(functions, map)?.ok_or_else(too_large)?;
        let btf = bpf::load_btf(&linked.btf).context("the kernel refused eBPF's types")?;
        let name = &functions[0].name;
        let load = |log: Option<&mut String>| {
            bpf::load(kind, name, &linked.code, Some((btf.as_fd(), &linked.functions)), log)
        };
        load(None).map_err(|error| {
            let mut verdict = String::new();
            let _ = load(Some(&mut verdict));
            let is_past_limit = matches!(error.raw_os_error(), Some(libc::E2BIG | libc::ERANGE))
                || verdict.contains("too complex");
            log(verdict);
            match is_past_limit {
                true => too_large(),
                false => anyhow!(error).context(format!(
                    "the kernel refused the eBPF program for {purpose} (-v shows why)"
                )),
            }
        })
    }

    pub fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(|(logger, _)| logger.flush());
    }
}

struct Logger(Warnings);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.info(format!("ebpf: {}", record.args()));
    }

    fn flush(&self) {}
}
