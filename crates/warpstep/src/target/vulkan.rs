//! Enables the agent's Vulkan layer, through the environment alone.

use anyhow::Result;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use warpstep_agent_protocol::vulkan::{FRAME_VARIABLE, LAYER_NAME};
use warpstep_user_files::OutputFile;

/// Returns a directory with the layer's manifest. The library's name there is the soname of the preloaded agent.
fn manifest_directory() -> Result<PathBuf> {
    let manifest = serde_json::json!({
        "file_format_version": "1.1.0",
        "layer": {
            "name": LAYER_NAME,
            "type": "GLOBAL",
            "library_path": "libwarpstep_agent.so",
            "api_version": "1.4.0",
            "implementation_version": "1",
            "description": "Runs shaders on warpstep's virtual GPU",
            "functions": { "vkNegotiateLoaderLayerInterfaceVersion": "warpstep_negotiate_layer" },
        },
    });
    let directory = crate::toolkit::cache()?.join("vulkan-layer-1");
    let path = directory.join("warpstep.json");
    if !path.exists() {
        std::fs::create_dir_all(&directory)?;
        OutputFile::new(path)?.write(manifest.to_string().as_bytes())?;
    }
    Ok(directory)
}

/// Whether a program names Vulkan's loader and has no kernels for CUDA. A script does not tell.
pub fn is_vulkan_program(program: &OsStr) -> bool {
    let Some(bytes) = which::which(program).ok().or(Some(program.into())).and_then(|path| std::fs::read(path).ok())
    else {
        return false;
    };
    let names = |name: &str| memchr::memmem::find(&bytes, name.as_bytes()).is_some();
    bytes.starts_with(b"\x7fELF") && names("libvulkan.so") && !names(".nv_fatbin") && !names("libcuda")
}

fn prepend(command: &mut Command, name: &str, first: impl Into<OsString>) {
    let (mut list, rest) = (first.into(), warpstep_launcher::variable(command, name));
    list.extend((!rest.is_empty()).then_some([":".into(), rest]).into_iter().flatten());
    command.env(name, list);
}

/// Without a cache there is no layer. Other programs must run all the same, and a check of a Vulkan one is incomplete.
pub fn enable_layer(command: &mut Command, frame: Option<u64>) {
    let Ok(directory) = manifest_directory() else { return };
    command.envs(frame.map(|frame| (FRAME_VARIABLE, frame.to_string())));
    // The loader ignores the second variable if the first is set.
    let has_own_path = !warpstep_launcher::variable(command, "VK_LAYER_PATH").is_empty();
    prepend(command, if has_own_path { "VK_LAYER_PATH" } else { "VK_ADD_LAYER_PATH" }, directory);
    prepend(command, "VK_INSTANCE_LAYERS", LAYER_NAME);
}
