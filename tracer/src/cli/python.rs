//! Running a Python script over a recording.
