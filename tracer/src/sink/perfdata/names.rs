//! Puts the names that samples need in the output: at a file's end, or in a pipe ahead of the samples.

use std::sync::Arc;

use anyhow::Result;

use super::container::Container;
use super::{MAX_PAYLOAD, Put};
use crate::model::perfdata::{feature, tool};
use crate::model::record::Header;
use crate::resolve::symbols::Namer;
use crate::resolve::{ResolveOptions, Resolver};
use crate::stream::Item;

pub struct Names {
    resolver: Resolver,
    namer: Namer,
    /// A recording's samples get names only if it had some.
    is_wanted: bool,
}

impl Default for Names {
    fn default() -> Self {
        let resolver =
            Resolver::new(ResolveOptions { symbolizes: true, ..ResolveOptions::default() });
        Self { resolver, namer: Namer::default(), is_wanted: false }
    }
}

impl Names {
    pub fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.is_wanted = header.live || header.other_features.contains_key(&feature::NAMES);
        self.resolver.begin(header)
    }

    /// Gives a sample anew if its stack has been unwound.
    #[inline]
    pub fn record(&mut self, item: &Item<'_>) -> Option<&[u8]> {
        let Some(sample) = item.record.sample() else {
            self.is_wanted |= item.record.kind() == tool::NAMES;
            self.resolver.observe(item);
            return None;
        };
        let mut view = self.is_wanted.then(|| self.resolver.view(sample, item.machine))?;
        let epochs = view.epochs();
        self.namer.sample(sample, view.symbolizer()?, epochs)
    }

    fn put(bytes: &[u8], container: &mut Container) {
        let mut records = Vec::new();
        bytes
            .chunks(MAX_PAYLOAD)
            .for_each(|piece| records.tool_record(tool::NAMES, tool::NAMES_MISC, &[piece]));
        container.records().splice(..0, records);
    }

    /// For when the container is about to write what it has.
    pub fn pause(&mut self, container: &mut Container) {
        let Some(symbolizer) = self.resolver.symbolizer() else { return };
        self.namer.pause(symbolizer);
        if container.is_pipe() {
            Self::put(&self.namer.take(symbolizer, false), container);
        }
    }

    pub fn finish(&mut self, container: &mut Container, header: &mut Header) {
        let Some(symbolizer) = self.resolver.symbolizer() else { return };
        match self.namer.take(symbolizer, true) {
            bytes if container.is_pipe() || bytes.is_empty() => Self::put(&bytes, container),
            bytes => drop(header.other_features.insert(feature::NAMES, bytes.into())),
        }
    }
}
