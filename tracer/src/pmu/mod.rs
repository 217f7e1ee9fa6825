//! The PMUs that sysfs describes.
