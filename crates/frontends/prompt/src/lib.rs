//! The debugger's command line.
