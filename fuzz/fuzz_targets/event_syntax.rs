//! What follows `-e`, and `--fetch`.
#![no_main]

use std::sync::LazyLock;

use ptrace_live::internal::event::{Catalog, attr_name, fetch, split_list};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| ptrace_live_fuzz::catalog(None));

libfuzzer_sys::fuzz_target!(|list: &str| {
    let _ = (split_list(list), fetch::items(list));
    for event in CATALOG.parse_counters(list).unwrap_or_default() {
        attr_name(&event.attr);
    }
});
