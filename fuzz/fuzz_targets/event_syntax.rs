//! What follows `-e`.
#![no_main]

use std::sync::LazyLock;

use ptrace_live::internal::event::{Catalog, attr_name, split_list};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| ptrace_live_fuzz::catalog(None));

libfuzzer_sys::fuzz_target!(|list: &str| {
    let _ = split_list(list);
    for event in CATALOG.parse_counters(list).unwrap_or_default() {
        attr_name(&event.attr);
    }
});
