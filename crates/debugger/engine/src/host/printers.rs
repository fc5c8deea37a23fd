//! Teaches gdb the types that host code shares with the device.

use std::collections::BTreeMap;
use warpstep_gdb_client::Gdb;

/// A gdb that was built without Python shows the members of these types instead.
pub fn install(gdb: &Gdb) {
    let small_floats: BTreeMap<_, _> =
        warpstep_symbols::small_floats().map(|(name, format, values)| (name, (format, values))).collect();
    // Python reads these JSON strings, lists and objects as its own literals.
    let script = format!("{}\ninstall({})\n", include_str!("printers.py"), serde_json::json!(small_floats));
    if let Err(error) = gdb.console("", &format!("python exec({}, {{}})", serde_json::json!(script))) {
        tracing::debug!(error, "gdb has no printers");
    }
}
