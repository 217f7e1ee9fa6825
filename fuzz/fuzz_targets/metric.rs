//! A metric's expression, then a NUL, then the bytes of the counts to compute it from.
#![no_main]

use ptrace_live::internal::count::metrics::{Setting, plan};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, counts) = ptrace_live_fuzz::split(input);
    let metrics = json!([
        { "MetricName": "tried", "MetricExpr": text, "MetricThreshold": text },
        { "MetricName": "other", "MetricExpr": "cycles / 2" },
    ]);
    ptrace_live_fuzz::put("vendor/metrics.json", metrics.to_string());
    let catalog = ptrace_live_fuzz::catalog(Some("vendor"));
    let setting = Setting { thresholds: true, ..Setting::default() };
    let mut counts = counts.iter().map(|&count| f64::from(count));
    for metric in plan(&catalog, &["tried".into()], &setting, &mut Vec::new()).unwrap_or_default() {
        if let Ok(formula) = &metric.formula {
            formula.evaluate(|_| counts.next());
        }
    }
});
