//! Times the work of a real GPU.
