//! Runs the IR on the CPU, a warp at a time.
