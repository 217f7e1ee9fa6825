//! A header as feature sections, for a file, and as records, for a pipe.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::{MAX_PAYLOAD, Put, binaries, clipped, ids, tracing};
use crate::model::perfdata::{FEATURE_BITS, feature, tool, update};
use crate::model::record::{Event, Header};

/// Sections by number.
pub type Features = BTreeMap<u32, Vec<u8>>;

/// perf 6.1 refuses a longer attr, and its first releases misread a shorter one on a pipe.
const USUAL_ATTR_SIZE: usize = 128;

/// The last feature of perf 6.1. On a pipe, `perf report` fails at one that it does not know.
const LAST_PIPED_FEATURE: u32 = 31;

/// perf tells this feature's version by its length, which a record's padding changes.
const CPU_TOPOLOGY: u32 = 13;

pub fn attr_size(events: &[Arc<Event>]) -> usize {
    events.iter().map(|event| event.attr.smallest_size()).fold(USUAL_ATTR_SIZE, usize::max)
}

pub fn for_file(header: &Header) -> Features {
    let mut features = common(header);
    features.insert(feature::EVENT_DESC, descriptions(&header.events, usize::MAX));
    features.extend(tracing::section(header).map(|data| (feature::TRACING_DATA, data)));
    if !header.build_ids.is_empty() {
        let table = features.entry(feature::BUILD_ID).or_default();
        header.build_ids.iter().for_each(|entry| binaries::put_entry(table, 0, entry));
    }
    if let Some((first, last)) = header.time_range {
        features.insert(feature::SAMPLE_TIME, [first, last].map(u64::to_le_bytes).concat());
    }
    features
}

/// Appends the records that declare the header's events from the one numbered `first`. With
/// `for_others`, they go to a pipe, and not to the start of a file that is yet to be finished.
pub fn put_records(
    out: &mut Vec<u8>,
    header: &Header,
    first: usize,
    more: Features,
    for_others: bool,
) -> io::Result<()> {
    let size = attr_size(&header.events);
    for event in &header.events[first..] {
        let ids = ids::declared(event);
        if for_others && ids.len() > ids::MAX_IDS {
            return Err(io::Error::other(format!(
                "{} has {} ids and a pipe can declare {}; write to a file",
                event.name,
                ids.len(),
                ids::MAX_IDS
            )));
        }
        let ids: Vec<u8> = ids.iter().take(ids::MAX_IDS).flat_map(|id| id.to_le_bytes()).collect();
        out.tool_record(tool::ATTR, 0, &[&event.attr.to_bytes(size)[..size], &ids]);
    }

    let mut features = if first == 0 { common(header) } else { Features::new() };
    features.remove(&CPU_TOPOLOGY);
    features.insert(feature::EVENT_DESC, descriptions(&header.events, MAX_PAYLOAD - 8));
    features.extend(more);
    for (number, section) in features {
        if number <= LAST_PIPED_FEATURE && section.len() <= MAX_PAYLOAD - 8 {
            out.tool_record(tool::FEATURE, 0, &[&u64::from(number).to_le_bytes(), &section]);
        }
    }
    // Not all descriptions may have fitted, and `perf script` ignores them on a pipe.
    for event in &header.events[first..] {
        if let Some(id) = event.ids.first() {
            let head = [update::NAME, *id].map(u64::to_le_bytes).concat();
            out.tool_record(tool::EVENT_UPDATE, 0, &[&head, clipped(event.name.as_bytes()), &[0]]);
        }
    }
    tracing::put_record(out, header, for_others);
    Ok(())
}

/// What is known from the start, and has the same form in a file and in a pipe.
fn common(header: &Header) -> Features {
    let copied = header.other_features.iter().filter(|&(&number, _)| number < FEATURE_BITS);
    let mut features: Features = copied.map(|(&number, bytes)| (number, bytes.to_vec())).collect();
    let host = &header.host;
    let version = header.live.then(|| format!("ptrace-live {}", env!("CARGO_PKG_VERSION")));
    let texts = [
        (feature::HOSTNAME, &host.name),
        (feature::OSRELEASE, &host.kernel),
        (feature::VERSION, &version),
        (feature::ARCH, &host.arch),
        (feature::CPUDESC, &host.cpu_model),
    ];
    for (number, text) in texts {
        features.extend(text.as_ref().map(|text| (number, string(text.as_bytes()))));
    }
    if let Some((possible, online)) = host.cpus_possible.zip(host.cpus_online) {
        features.insert(feature::NRCPUS, [possible, online].map(u32::to_le_bytes).concat());
    }
    features.extend(host.memory_kb.map(|kb| (feature::TOTAL_MEM, kb.to_le_bytes().to_vec())));
    if !host.command_line.is_empty() {
        let mut section = Vec::new();
        section.u32(host.command_line.len() as u32);
        section.extend(host.command_line.iter().flat_map(|word| string(word.as_bytes())));
        features.insert(feature::CMDLINE, section);
    }
    if let Some(clock) = header.clock {
        let mut section = [1, clock.id].map(u32::to_le_bytes).concat();
        section.u64(clock.wall_ns);
        section.u64(clock.stream_ns);
        features.insert(feature::CLOCK_DATA, section);
    }
    features.extend(groups(&header.events).map(|section| (feature::GROUP_DESC, section)));
    features
}

/// Its length, then the text, ended and padded with NULs.
pub fn string(text: &[u8]) -> Vec<u8> {
    let len = (text.len() + 1).next_multiple_of(64);
    let mut bytes = [&(len as u32).to_le_bytes(), text].concat();
    bytes.resize(4 + len, 0);
    bytes
}

/// `EVENT_DESC` for as many events as fit in `room` bytes.
fn descriptions(events: &[Arc<Event>], room: usize) -> Vec<u8> {
    let size = attr_size(events);
    let mut section = [0, size as u32].map(u32::to_le_bytes).concat();
    let mut count = 0;
    for event in events {
        let (start, ids) = (section.len(), ids::declared(event));
        section.extend_from_slice(&event.attr.to_bytes(size)[..size]);
        section.u32(ids.len() as u32);
        section.extend(string(event.name.as_bytes()));
        ids.iter().for_each(|&id| section.u64(id));
        if section.len() > room {
            section.truncate(start);
            break;
        }
        count += 1;
    }
    section[..4].copy_from_slice(&(count as u32).to_le_bytes());
    section
}

/// `GROUP_DESC`: each group is a leader and the events that directly follow it.
fn groups(events: &[Arc<Event>]) -> Option<Vec<u8>> {
    let runs = events.chunk_by(|one, next| one.leader.is_some() && one.leader == next.leader);
    let groups: Vec<_> =
        runs.filter(|run| run.len() > 1 && run[0].leader == Some(run[0].index)).collect();
    let mut section = Vec::new();
    section.u32(groups.len() as u32);
    for group in &groups {
        section.extend(string(b"{anon_group}"));
        section.u32(group[0].index as u32);
        section.u32(group.len() as u32);
    }
    (!groups.is_empty()).then_some(section)
}
