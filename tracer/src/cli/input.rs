//! The arguments of commands that read a recording.
