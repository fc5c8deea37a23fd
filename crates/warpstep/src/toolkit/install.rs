//! Fetches NVIDIA's compiler from the wheels that NVIDIA publishes on PyPI. It appears in the cache whole or not at all.

use crate::render::notice;
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::fs;
use std::io::Cursor;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};

const PACKAGES_URL: &str = "https://files.pythonhosted.org/packages";
const MAX_WHEEL_BYTES: u64 = 256 << 20;
/// Each wheel's path and SHA-256.
const WHEELS: &[(&str, &str)] = &[
    (
        "71/8b/a546c12881fffeba927d810598987df25d74b8b241788c7db8dfc93b0173/nvidia_cuda_nvcc-13.0.88-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "56fe502eb77625a12f25172caa3cdddb4e4c8ba2c8c17dba44b164761b380f03",
    ),
    (
        "2e/24/d1558f3b68b1d26e706813b1d10aa1d785e4698c425af8db8edc3dced472/nvidia_cuda_runtime-13.0.96-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548",
    ),
    (
        "05/69/a1ec4d9f0747d85964206feb47bf359f48a2d6af74c0add8abba6efe3dda/nvidia_cuda_crt-13.0.88-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "2c8043c7c9e02492716426e9919fc78d2c5b3b2a7a768a88e952676b08aa55a4",
    ),
    (
        "15/b0/ee41e6d1108d959b5097163e7190c2d0f7857dea75606ce358f0275891b4/nvidia_nvvm-13.0.88-py3-none-manylinux2010_x86_64.manylinux_2_12_x86_64.whl",
        "c5f41ffeb6466944a026dfa5317d7d85355c119bbec279205d22f1869d1054e0",
    ),
    (
        "ab/fb/0384bb2129bed6b1b39f8e44471c615ab5ab29b7e55817538a1d390d8f84/nvidia_cuda_cccl-13.0.85-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "e0da7ad981f3a8aff08241b5bfc1af868742a63e2762f53a5171c492ef242649",
    ),
    (
        "b2/99/754bd821ec8557ae95192c0fc397c1df47be79e983e4458dc16b26310313/nvidia_cuda_nvdisasm-13.2.86-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "53606e719ecae07a2335f95902d5a1393a0cc1c317499ee7ffcf628a44385f2c",
    ),
];

/// Where the fetched toolkit is, or will be.
pub fn home() -> Result<PathBuf> {
    Ok(super::cache()?.join("cuda-13.0"))
}

/// Returns the path of nvcc.
pub fn install() -> Result<PathBuf> {
    let cache = super::cache()?;
    let home = home()?;
    let _lock = super::lock_cache(&cache)?;
    if !home.exists() {
        notice(format_args!(
            "fetching NVIDIA's CUDA 13.0 compiler, which is under NVIDIA's licence, into {}",
            home.display()
        ));
        let staging = tempfile::tempdir_in(&cache)?;
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        let settings = ureq::config::Config::builder().tls_config(tls).timeout_connect(Some(Duration::from_secs(30)));
        let agent = settings.timeout_global(Some(Duration::from_secs(1800))).build().new_agent();
        for (path, checksum) in WHEELS {
            let url = format!("{PACKAGES_URL}/{path}");
            let response = agent
                .get(&url)
                .call()
                .and_then(|response| response.into_body().into_with_config().limit(MAX_WHEEL_BYTES).read_to_vec());
            let wheel = response.with_context(|| format!("cannot fetch {url}"))?;
            ensure!(format!("{:x}", Sha256::digest(&wheel)) == *checksum, "{url} has the wrong checksum");
            zip::ZipArchive::new(Cursor::new(wheel))?.extract(&staging)?;
        }
        // nvcc and the linker look for these names, which wheels cannot hold because they are links.
        let unpacked = staging.path().join("nvidia/cu13");
        symlink("lib", unpacked.join("lib64"))?;
        symlink("libcudart.so.13", unpacked.join("lib/libcudart.so"))?;
        fs::rename(unpacked, &home)?;
    }
    Ok(home.join("bin/nvcc"))
}
