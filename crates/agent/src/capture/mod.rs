//! Captures launches on a real GPU.
