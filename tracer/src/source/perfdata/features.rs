//! Feature sections: what a recording says about itself.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::endian::{Endian, EndianFields, text};
use super::tracing;
use crate::model::perfdata::{
    BUILD_ID_HAS_SIZE, COMPRESSION_ZSTD, UNFINISHED, feature, simpleperf,
};
use crate::model::record::{BuildIdEntry, Clock, Header, misc};
use crate::model::tracepoint::Format;
use crate::model::wire::until_nul;

/// More build ids than this are ignored.
const MAX_BUILD_IDS: usize = 1 << 18;
/// More arguments of the command line than this are ignored.
const MAX_ARGUMENTS: u32 = 1 << 16;

#[derive(Default)]
pub(super) struct Features {
    /// All but its events.
    pub header: Header,
    /// Event names, by index.
    pub names: Vec<String>,
    /// simpleperf's event names, by type and config.
    pub simpleperf_names: FxHashMap<(u32, u64), String>,
    /// The index of each group's leader, and how many events it has.
    pub groups: Vec<(u32, u32)>,
    /// By tracepoint id.
    pub formats: FxHashMap<u64, Arc<Format>>,
    pub unfinished: bool,
    /// A method of compression that is not zstd.
    pub foreign_compression: Option<u32>,
}

impl Features {
    /// Whether [`take`](Self::take) has any use for a feature.
    pub fn wants(number: u32) -> bool {
        number < simpleperf::FIRST_FEATURE
            || [simpleperf::META_INFO, feature::NAMES].contains(&number)
    }

    pub fn take(&mut self, number: u32, bytes: &[u8], endian: Endian) -> Result<()> {
        // perf leaves a section empty when it has nothing to say, but for those that are only flags.
        let flag = [feature::BRANCH_STACK, feature::STAT].contains(&number);
        if !Self::wants(number) || bytes.is_empty() && !flag {
            return Ok(());
        }
        if number == feature::TRACING_DATA {
            return tracing::formats(bytes, |format| {
                self.formats.insert(format.id, format.into());
            });
        }
        // Other profilers have layouts of their own for sections that only describe the machine.
        let needed =
            [feature::BUILD_ID, feature::EVENT_DESC, feature::GROUP_DESC].contains(&number);
        let parsed = self.parse(number, bytes, endian).is_some();
        ensure!(parsed || !needed, "feature section {number} is incomplete");
        Ok(())
    }

    fn parse(&mut self, number: u32, bytes: &[u8], endian: Endian) -> Option<()> {
        let mut fields = endian.at(bytes, 0);
        let known = |text: String| Some(text).filter(|text| !text.is_empty());
        let host = &mut self.header.host;
        match number {
            feature::BUILD_ID => {
                while !fields.rest().is_empty() {
                    let size = endian.at(fields.rest(), 6).u16()?;
                    self.build_id(fields.take(size.into())?, endian)?;
                }
            }
            feature::HOSTNAME => host.name = known(fields.string()?),
            feature::OSRELEASE => host.kernel = known(fields.string()?),
            feature::ARCH => host.arch = known(fields.string()?),
            feature::CPUDESC => host.cpu_model = known(fields.string()?),
            feature::TOTAL_MEM => host.memory_kb = Some(fields.u64()?),
            feature::NRCPUS => {
                (host.cpus_possible, host.cpus_online) = (Some(fields.u32()?), Some(fields.u32()?));
            }
            feature::CMDLINE => {
                let count = fields.u32()?.min(MAX_ARGUMENTS);
                host.command_line = (0..count).map(|_| fields.string()).collect::<Option<_>>()?;
            }
            feature::VERSION | feature::CPUID => {
                let string = fields.sized32()?;
                if until_nul(string) == UNFINISHED.as_bytes() {
                    self.unfinished = true;
                } else {
                    let section = [&(string.len() as u32).to_le_bytes(), string].concat();
                    self.header.other_features.insert(number, section.into());
                }
            }
            feature::EVENT_DESC => self.names = event_names(fields)?,
            feature::GROUP_DESC => {
                let count = fields.u32()?;
                let mut group = |_| fields.string().and_then(|_| fields.u32().zip(fields.u32()));
                self.groups = (0..count).map(&mut group).collect::<Option<_>>()?;
            }
            feature::SAMPLE_TIME => {
                let (first, last) = (fields.u64()?, fields.u64()?);
                self.header.time_range = (last != 0 && first <= last).then_some((first, last));
            }
            feature::CLOCK_DATA => {
                let (version, id) = (fields.u32()?, fields.u32()?);
                let (wall_ns, stream_ns) = (fields.u64()?, fields.u64()?);
                self.header.clock = (version == 1).then_some(Clock { id, stream_ns, wall_ns });
            }
            feature::COMPRESSED => {
                let (_version, method) = (fields.u32()?, fields.u32()?);
                self.foreign_compression = (method > COMPRESSION_ZSTD).then_some(method);
            }
            simpleperf::META_INFO => self.meta_info(bytes),
            // They say how this very file is laid out.
            feature::AUXTRACE | feature::DIR_FORMAT => {}
            _ if endian == Endian::Little || bytes.is_empty() => {
                self.header.other_features.insert(number, Bytes::copy_from_slice(bytes));
            }
            _ => {}
        }
        Some(())
    }

    /// Takes an entry of the build id section, or a record of the same layout.
    pub fn build_id(&mut self, entry: &[u8], endian: Endian) -> Option<()> {
        let mut fields = endian.at(entry, 4);
        let (misc, _size, _pid) = (fields.u16()?, fields.u16()?, fields.u32()?);
        let id = fields.take(24)?;
        let len = if misc & BUILD_ID_HAS_SIZE != 0 { id[20].min(20) } else { 20 };
        if self.header.build_ids.len() < MAX_BUILD_IDS {
            self.header.build_ids.push(BuildIdEntry {
                path: until_nul(fields.rest()).to_vec(),
                id: id[..len.into()].to_vec(),
                mode: misc & misc::MODE_MASK,
            });
        }
        Some(())
    }

    /// simpleperf's keys and values, each ended by a NUL.
    fn meta_info(&mut self, bytes: &[u8]) {
        let mut strings = bytes.split(|&byte| byte == 0);
        while let (Some(key), Some(value)) = (strings.next(), strings.next()) {
            if key == b"event_type_info" {
                self.simpleperf_names.extend(text(value).lines().filter_map(|line| {
                    let mut parts = line.rsplitn(3, ',');
                    let (config, kind) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
                    Some(((kind, config), parts.next()?.to_owned()))
                }));
            }
        }
    }
}

fn event_names(mut fields: EndianFields<'_>) -> Option<Vec<String>> {
    let (count, attr_size) = (fields.u32()?, fields.u32()?);
    let name = |_| {
        fields.take(attr_size.into())?;
        let (ids, name) = (fields.u32()?, fields.string()?);
        fields.take(8 * u64::from(ids))?;
        Some(name)
    };
    (0..count).map(name).collect()
}
