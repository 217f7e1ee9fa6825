//! JSON lines and text.
