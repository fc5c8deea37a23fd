//! Tests of replacing files, on a real file system.

use super::*;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

fn directory_with_old_file() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report");
    fs::write(&path, "old").unwrap();
    (directory, path)
}

#[test]
fn an_unfinished_write_leaves_the_old_file_and_nothing_else() {
    let (directory, path) = directory_with_old_file();
    OutputFile::new(&path).unwrap().begin().unwrap().write_all(b"half").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn two_writers_do_not_mix() {
    let (_directory, path) = directory_with_old_file();
    let output = OutputFile::new(&path).unwrap();
    let mut first = output.begin().unwrap();
    first.write_all(b"first, ").unwrap();
    output.write("the second is longer").unwrap();
    first.write_all(b"whole").unwrap();
    first.commit().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "first, whole");
}

#[test]
fn a_link_and_the_mode_stay() {
    let (directory, path) = directory_with_old_file();
    let link = directory.path().join("link");
    symlink("report", &link).unwrap();
    for mode in [0o600, 0o666, 0o750] {
        fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        OutputFile::new(&link).unwrap().write("new").unwrap();
        assert_eq!(path.metadata().unwrap().mode() & 0o777, mode);
    }
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
}

#[test]
fn an_input_is_refused_under_any_name() {
    let (directory, path) = directory_with_old_file();
    let [soft, hard, other] = ["soft", "hard", "other"].map(|name| directory.path().join(name));
    symlink(&path, &soft).and(fs::hard_link(&path, &hard)).and(fs::write(&other, "old")).unwrap();
    for name in [&path, &soft, &hard] {
        let error = OutputFile::new(name).unwrap().refuse_inputs([&other, &path]).unwrap_err();
        assert!(error.to_string().contains("it is the input"), "{error}");
    }
    OutputFile::new(&path).unwrap().refuse_inputs([&other]).unwrap();
}

#[test]
fn a_descriptor_is_appended_to() {
    let (_directory, path) = directory_with_old_file();
    let log = File::options().append(true).open(&path).unwrap();
    OutputFile::new(format!("/dev/fd/{}", log.as_raw_fd())).unwrap().write(", new").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "old, new");
}

#[test]
fn a_failed_write_names_the_file() {
    let error = OutputFile::new("/dev/full").unwrap().write("text").unwrap_err();
    assert!(error.to_string().starts_with("cannot write /dev/full: No space left"), "{error}");
}
