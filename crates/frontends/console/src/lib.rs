//! The debugger's text commands and their output.
