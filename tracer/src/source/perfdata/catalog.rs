//! A recording's events, and which of them wrote a record.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::endian::Endian;
use super::features::Features;
use super::swap;
use crate::event::attr_name;
use crate::model::perfdata::tool;
use crate::model::record::attr::{self, flag, sample};
use crate::model::record::{Attr, Event, HEADER_SIZE, Header, kind};
use crate::stream::Batch;

/// The most ids that all events together may have.
pub(super) const MAX_IDS: usize = 1 << 24;

/// Where records have their event's id. It is the same for every event, or nobody could find it.
#[derive(Clone, Copy, Default)]
struct IdPlace {
    /// From the start of a sample.
    in_sample: Option<usize>,
    /// From the end of any other record.
    in_trailer: Option<usize>,
}

impl IdPlace {
    fn of(attr: &Attr) -> Self {
        let size = |bits: u64| 8 * (attr.sample_type & bits).count_ones() as usize;
        let (before, after) = if attr.samples(sample::IDENTIFIER) {
            (0, 0)
        } else if attr.samples(sample::ID) {
            let before = size(sample::IP | sample::TID | sample::TIME | sample::ADDR);
            (before, size(sample::STREAM_ID | sample::CPU))
        } else {
            return Self::default();
        };
        let in_trailer = attr.has(flag::SAMPLE_ID_ALL).then_some(after + 8);
        Self { in_sample: Some(HEADER_SIZE + before), in_trailer }
    }
}

pub(super) struct FileCatalog {
    pub endian: Endian,
    pub features: Features,
    /// Named only if a record renamed them, and without formats: those may come later.
    events: Vec<Arc<Event>>,
    by_id: FxHashMap<u64, u16>,
    id_count: usize,
    id_place: IdPlace,
}

impl FileCatalog {
    pub fn new(endian: Endian) -> Self {
        let (features, events, by_id, id_place) = Default::default();
        Self { endian, features, events, by_id, id_count: 0, id_place }
    }

    pub fn events(&self) -> &[Arc<Event>] {
        &self.events
    }

    /// Takes an attr and its ids as they are in the file.
    pub fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<()> {
        let index = self.events.len();
        ensure!(index < Batch::MAX_EVENTS, "it has more than {} events", Batch::MAX_EVENTS);
        let mut attr = attr[..attr.len().min(Attr::MAX_SIZE)].to_vec();
        if self.endian == Endian::Big {
            swap::attr(&mut attr);
        }
        let attr = Attr::from_bytes(&attr);
        if index == 0 {
            self.id_place = IdPlace::of(&attr);
        }
        self.events.push(Event::new(index, String::new(), attr).into());
        let mut ids = self.endian.at(ids, 0);
        std::iter::from_fn(|| ids.u64()).try_for_each(|id| self.add_id(index, id))
    }

    pub fn add_id(&mut self, index: usize, id: u64) -> Result<()> {
        ensure!(self.id_count < MAX_IDS, "its events have more than {MAX_IDS} ids");
        ensure!(index < self.events.len(), "an id is given to an event that it does not have");
        self.id_count += 1;
        self.by_id.insert(id, index as u16);
        Arc::make_mut(&mut self.events[index]).ids.push(id);
        Ok(())
    }

    pub fn rename(&mut self, id: u64, name: String) {
        if let Some(index) = self.with_id(id) {
            Arc::make_mut(&mut self.events[index]).name = name;
        }
    }

    #[inline]
    fn with_id(&self, id: u64) -> Option<usize> {
        // Records that perf makes up have the id 0, and the layout of the first event.
        let first = (id == 0 && !self.events.is_empty()).then_some(0);
        self.by_id.get(&id).map(|&index| index.into()).or(first)
    }

    /// The event of a record that is in the file's byte order. A sample with an unknown id has none.
    #[inline(always)]
    pub fn event_of(&self, kind: u32, record: &[u8]) -> Option<&Arc<Event>> {
        let place = match kind {
            _ if self.events.len() <= 1 => None,
            kind::SAMPLE => self.id_place.in_sample,
            tool::STAT => Some(HEADER_SIZE),
            tool::EVENT_UPDATE => Some(HEADER_SIZE + 8),
            kind::FIRST_TOOL_KIND.. => None,
            _ => self.id_place.in_trailer.and_then(|back| record.len().checked_sub(back)),
        };
        let Some(place) = place else { return self.events.first() };
        let index = self.endian.at(record, place).u64().and_then(|id| self.with_id(id));
        self.events.get(index.or((kind != kind::SAMPLE).then_some(0))?)
    }

    /// All that is known so far.
    pub fn header(&self) -> Header {
        let mut events: Vec<Event> =
            self.events.iter().map(|event| self.described(event)).collect();
        let mut groups = self.features.groups.clone();
        groups.sort_unstable();
        let mut grouped = 0;
        for (leader, size) in groups {
            let (leader, size) = (leader as usize, size as usize);
            let members = events.get_mut(leader..leader + size).filter(|_| leader >= grouped);
            for member in members.unwrap_or_default() {
                (member.leader, grouped) = (Some(leader), member.index + 1);
            }
        }
        Header {
            events: events.into_iter().map(Arc::new).collect(),
            ..self.features.header.clone()
        }
    }

    fn described(&self, event: &Event) -> Event {
        let (features, attr) = (&self.features, &event.attr);
        let format =
            features.formats.get(&attr.config).filter(|_| attr.kind == attr::kind::TRACEPOINT);
        // Events that are the same on every machine go by perf's names, whoever recorded them.
        let generic = [attr::kind::HARDWARE, attr::kind::SOFTWARE, attr::kind::HW_CACHE];
        let generic = generic.contains(&attr.kind);
        let hiperfs = |name: &str| generic && (name.starts_with("hw-") || name.starts_with("sw-"));
        let simpleperf = features.simpleperf_names.get(&(attr.kind, attr.config));
        let stated = [Some(&event.name), features.names.get(event.index)];
        let name =
            (stated.into_iter().flatten().find(|name| !name.is_empty() && !hiperfs(name)).cloned())
                .or_else(|| format.map(|format| format!("{}:{}", format.system, format.name)))
                .or_else(|| simpleperf.filter(|_| !generic).cloned())
                .unwrap_or_else(|| attr_name(attr));
        let mut event = event.clone();
        (event.name, event.format) = (name, format.cloned());
        event
    }
}
