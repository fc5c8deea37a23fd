//! Gives the library the driver's soname, so that the loader uses the preloaded copy wherever `libcuda.so.1` is needed.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
}
