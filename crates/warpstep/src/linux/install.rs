//! Fetches NVIDIA's tools, from NVIDIA's wheels or from conda-forge. Each appears in the cache whole or not at all.

use crate::render::notice;
use crate::toolkit;
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::env::consts::ARCH;
use std::fs;
use std::io::Cursor;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};

const PACKAGES: &str = include_str!("packages.txt");
const MAX_PACKAGE_BYTES: u64 = 256 << 20;

struct Package {
    checksum: &'static str,
    url: &'static str,
}

impl Package {
    fn file_name(&self) -> &'static str {
        self.url.rsplit('/').next().unwrap_or_default()
    }

    fn is_wheel(&self) -> bool {
        self.url.ends_with(".whl")
    }
}

fn packages_of(folder: &str) -> Vec<Package> {
    let package = |line: &'static str| match line.split(' ').collect::<Vec<_>>()[..] {
        [own, ARCH, checksum, url] if own == folder => Some(Package { checksum, url }),
        _ => None,
    };
    PACKAGES.lines().filter_map(package).collect()
}

/// The user's pip. Only it knows all of its settings: indexes, proxies, certificates and logins.
struct Pip {
    command: &'static [&'static str],
    proxy: Option<String>,
}

impl Pip {
    fn find() -> Option<Pip> {
        let ask = |command: &'static [&'static str]| {
            let listed = Command::new(command[0]).args(&command[1..]).args(["config", "list"]).output().ok()?;
            let settings = String::from_utf8_lossy(&listed.stdout);
            let setting =
                |section| settings.lines().find_map(|line| line.strip_prefix(section)?.strip_prefix(".proxy="));
            let proxy = [":env:", "download", "global"].into_iter().find_map(setting);
            listed.status.success().then(|| Pip { command, proxy: proxy.map(|url| url.trim_matches('\'').into()) })
        };
        [&["python3", "-m", "pip"][..], &["pip3"], &["pip"]].into_iter().find_map(ask)
    }

    /// Saves the wheels in the folder.
    fn download(&self, wheels: &[Package], folder: &Path) -> Result<()> {
        let requirement = |wheel: &Package| {
            let words: Vec<_> = wheel.file_name().split('-').collect();
            format!("{}=={} --hash=sha256:{}\n", words[0], words[1], wheel.checksum)
        };
        let list = folder.join("requirements.txt");
        fs::write(&list, wheels.iter().map(requirement).collect::<String>())?;
        let mut pip = Command::new(self.command[0]);
        pip.args(&self.command[1..]).args(["download", "--quiet", "--no-deps", "--only-binary=:all:", "--no-input"]);
        pip.arg("--dest").arg(folder).arg("--requirement").arg(list).env("PIP_REQUIRE_VIRTUALENV", "0");
        let status = warpstep_launcher::spawn_bound(pip.stdin(Stdio::null()).stdout(std::io::stderr()))?.wait()?;
        ensure!(status.success(), "pip could not fetch NVIDIA's wheels, for the reason above; see `pip config list`");
        Ok(())
    }
}

fn download(url: &str, proxy: Option<&str>) -> Result<Vec<u8>> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let proxy = proxy.map(ureq::Proxy::new).transpose().context("pip's proxy is no address")?;
    let settings = ureq::config::Config::builder().tls_config(tls).proxy(proxy.or_else(ureq::Proxy::try_from_env));
    let settings =
        settings.timeout_connect(Some(Duration::from_secs(30))).timeout_global(Some(Duration::from_secs(1800)));
    let response = settings.build().new_agent().get(url).call()?;
    Ok(response.into_body().into_with_config().limit(MAX_PACKAGE_BYTES).read_to_vec()?)
}

/// A wheel is a zip file. A conda package is one that holds a compressed tar file.
fn unpack(package: &Package, bytes: Vec<u8>, folder: &Path) -> Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    if package.is_wheel() {
        return Ok(archive.extract(folder)?);
    }
    let inner = archive.by_name(&format!("pkg-{}", package.file_name().replace(".conda", ".tar.zst")))?;
    Ok(tar::Archive::new(zstd::Decoder::new(inner)?).unpack(folder)?)
}

/// Fills one of the cache's folders that `packages.txt` names, unless it exists.
pub fn install(folder: &str) -> Result<()> {
    let cache = toolkit::cache()?;
    let home = cache.join(folder);
    let _lock = toolkit::lock_cache(&cache)?;
    if home.exists() {
        return Ok(());
    }
    let packages = packages_of(folder);
    ensure!(
        !packages.is_empty(),
        "there is no download of {folder} for {ARCH}; install NVIDIA's toolkit of that version"
    );
    notice(format_args!("fetching NVIDIA's {folder}, which is under NVIDIA's licence, into {}", home.display()));
    let staging = tempfile::tempdir_in(&cache)?;
    let unpacked = staging.path().join("unpacked");
    let pip = Pip::find();
    let wheels_by = pip.as_ref().filter(|_| packages[0].is_wheel());
    wheels_by.iter().try_for_each(|pip| pip.download(&packages, staging.path()))?;
    for package @ Package { checksum, url } in &packages {
        let bytes = match wheels_by {
            Some(_) => fs::read(staging.path().join(package.file_name())).map_err(Into::into),
            None => download(url, pip.as_ref().and_then(|pip| pip.proxy.as_deref())),
        };
        let bytes = bytes.with_context(|| format!("cannot fetch {url}"))?;
        ensure!(format!("{:x}", Sha256::digest(&bytes)) == *checksum, "{url} has the wrong checksum");
        unpack(package, bytes, &unpacked)?;
    }
    let root = match folder {
        "cuda-12.9" => unpacked,
        "cupti-12.9" => unpacked.join("nvidia/cuda_cupti"),
        _ => unpacked.join("nvidia/cu13"),
    };
    if folder == "cuda-13.0" {
        // nvcc and the linker look for these names, which wheels cannot hold because they are links.
        symlink("lib", root.join("lib64"))?;
        symlink("libcudart.so.13", root.join("lib/libcudart.so"))?;
    }
    Ok(fs::rename(root, &home)?)
}
