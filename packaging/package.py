"""Packs the binaries that `build-all` has built. With `--targets`, it only lists the targets to build."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
EXTENSION = ROOT / "editors/vscode"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
COMPLETIONS = {
    "bash": "bash-completion/completions/warpstep",
    "fish": "fish/vendor_completions.d/warpstep.fish",
    "zsh": "zsh/site-functions/_warpstep",
}


@dataclass(frozen=True)
class Host:
    name: str
    target: str
    wheel_tag: str
    # VS Code has no name for POWER, so that extension is for any machine.
    editor_target: str | None

    @property
    def binary(self) -> Path:
        suffix = ".exe" if "windows" in self.target else ""
        return ROOT / "target/cross" / self.target / "release" / f"warpstep{suffix}"


# Every package carries these too, and `--via` copies one to a target that has no warpstep.
TARGETS = [
    Host("linux-x86_64", "x86_64-unknown-linux-gnu", "manylinux_2_28_x86_64", "linux-x64"),
    Host("linux-aarch64", "aarch64-unknown-linux-gnu", "manylinux_2_28_aarch64", "linux-arm64"),
]
HOSTS = [
    *TARGETS,
    Host("linux-ppc64le", "powerpc64le-unknown-linux-gnu", "manylinux_2_28_ppc64le", None),
    Host("windows-x86_64", "x86_64-pc-windows-gnu", "win_amd64", "win32-x64"),
    Host("macos-arm64", "aarch64-apple-darwin", "macosx_15_0_arm64", "darwin-arm64"),
]


def run(*command: str | Path, directory: Path = ROOT) -> bytes:
    return subprocess.run(command, check=True, cwd=directory, stdout=subprocess.PIPE).stdout


def copy_binaries(host: Host, folder: Path) -> None:
    folder.mkdir(parents=True)
    shutil.copy(host.binary, folder)
    for target in TARGETS:
        if target != host:
            shutil.copy(target.binary, folder / f"warpstep-{target.name}")


def write_manuals(share: Path) -> None:
    warpstep = TARGETS[0].binary
    run(warpstep, "man", share / "man/man1")
    for shell, name in COMPLETIONS.items():
        (share / name).parent.mkdir(parents=True)
        (share / name).write_bytes(run(warpstep, "completions", shell))


def pack_wheel(host: Host, folder: Path) -> None:
    data, info = (folder / f"warpstep-{VERSION}.{part}" for part in ("data", "dist-info"))
    copy_binaries(host, data / "scripts")
    write_manuals(data / "data/share")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (info / "licenses").mkdir(parents=True)
    shutil.copy(ROOT / "LICENSE", info / "licenses")
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.4\nName: warpstep\nVersion: {VERSION}\nSummary: {project['description']}\n"
        f"License-Expression: {project['license']}\nLicense-File: LICENSE\nDescription-Content-Type: text/markdown\n\n"
        + (ROOT / project["readme"]).read_text()
    )
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: warpstep\nRoot-Is-Purelib: false\nTag: py3-none-{host.wheel_tag}\n"
    )
    run(sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", DIST)


def pack_archive(host: Host, folder: Path) -> None:
    name = f"warpstep-{VERSION}-{host.name}"
    copy_binaries(host, folder / name / "bin")
    write_manuals(folder / name / "share")
    for file in ("LICENSE", "README.md"):
        shutil.copy(ROOT / file, folder / name)
    shutil.make_archive(str(DIST / name), "zip" if "windows" in host.name else "gztar", folder, name)


def pack_extension(host: Host, folder: Path) -> None:
    shutil.copytree(EXTENSION, folder, symlinks=True, ignore=lambda at, _: ["bin"] if Path(at) == EXTENSION else [])
    copy_binaries(host, folder / "bin")
    run(
        "npm",
        "run",
        "package",
        "--",
        *(["--target", host.editor_target] if host.editor_target else []),
        directory=folder,
    )
    shutil.move(folder / "warpstep.vsix", DIST / f"warpstep-{VERSION}-{host.name}.vsix")


def main() -> None:
    if sys.argv[1:] == ["--targets"]:
        print(*(host.target for host in HOSTS))
        return
    DIST.mkdir(exist_ok=True)
    for host in HOSTS:
        for pack in (pack_wheel, pack_archive, pack_extension):
            with tempfile.TemporaryDirectory() as scratch:
                pack(host, Path(scratch) / "package")


if __name__ == "__main__":
    main()
