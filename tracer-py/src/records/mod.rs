//! The record classes. Each object owns its record's bytes, so a script may keep it.

mod attributes;
mod call_return;
mod classic;
mod event;
mod extras;
mod held;
mod sample;
mod side_band;
mod stacks;

pub use attributes::AttributeTable;
pub use event::AnyEvent;
pub use held::{Held, ThreadContext, signed};
use ptrace_live::internal::model::record::kind;
use pyo3::prelude::*;
pub use sample::SampleEvent;

/// A record as an object of its class. `None` if it has none, or is too short for it.
pub fn wrap(py: Python<'_>, held: Held) -> PyResult<Option<Py<PyAny>>> {
    if held.record().kind() == kind::SAMPLE {
        Ok(Some(SampleEvent::of(py, held)?.into_any()))
    } else {
        side_band::wrap(py, held)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<AnyEvent>()?;
    module.add_class::<SampleEvent>()?;
    module.add_class::<call_return::CallReturn>()?;
    classic::register(module)?;
    stacks::register(module)?;
    side_band::register(module)
}
