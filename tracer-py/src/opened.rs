pub use ptrace_live::internal::session::evlist::{Evsel as EventState, SharedEvsel as Shared};
