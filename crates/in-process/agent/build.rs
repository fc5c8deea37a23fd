//! Gives the library a soname, so that the Vulkan loader finds the preloaded copy by the name in the layer's manifest.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwarpstep_agent.so");
}
