//! The arguments that say how samples are shown.
