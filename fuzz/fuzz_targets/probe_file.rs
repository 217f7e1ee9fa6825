//! A file that is probed: its symbols, its notes of static probes, and its DWARF.
#![no_main]

use ptrace_live::internal::event::fetch::{Subject, items};
use ptrace_live::internal::event::listing;
use ptrace_live_fuzz::{catalog, put, root};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    put("binary", input);
    let (catalog, path) = (catalog(None), root().join("binary"));
    let fetches =
        items("list->next->name,list->bits,list->grid[1][2],((struct node *)arg0)->name:string")
            .unwrap();
    for kind in ["usdt", "uprobe", "uretprobe"] {
        let event = format!("{kind}:{}:*", path.display());
        let _ = listing::probes(&catalog, &event);
        let probes = catalog.probes().find(&event).unwrap_or_default();
        for (_, probe) in probes.iter().take(16) {
            let _ = catalog.probes().with_scopes(Subject::Probe(probe), |scopes| {
                let _ = scopes.arguments();
                fetches.iter().for_each(|item| drop(scopes.fetch(item)));
            });
        }
    }
});
