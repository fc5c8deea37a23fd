//! Translates PTX to the IR.
