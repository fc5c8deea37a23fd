//! Gives the library NVML's soname, so that the loader uses the preloaded copy wherever that is needed.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvidia-ml.so.1");
}
