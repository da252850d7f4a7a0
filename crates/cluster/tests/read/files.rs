//! These tests fix which files of a folder are read, and in which order.

use std::fs;
use std::path::Path;

use tenantflow_cluster::read::{Manifests, Reader};

use crate::codes;

fn read_path(path: &Path) -> Manifests {
    let mut reader = Reader::default();
    reader.read_path(path);
    reader.finish()
}

/// Writes a file with one error, so that the diagnostics tell which files were read.
fn write(root: &Path, name: &str) {
    fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
    fs::write(root.join(name), "words").unwrap();
}

fn files_read(root: &Path) -> Vec<String> {
    let diagnostics = read_path(root).diagnostics;
    let files = diagnostics.iter().map(|found| &found.position.as_ref().expect("a place").file);
    files.map(|file| file[root.as_os_str().len() + 1..].to_owned()).collect()
}

#[test]
fn a_folder_is_read_in_name_order_less_hidden_and_other_files() {
    let root = tempfile::tempdir().unwrap();
    for name in
        ["z.yaml", "b/c.YML", "a.json", "d.yaml/e.yaml", "notes.md", ".f.yaml", ".git/g.yaml"]
    {
        write(root.path(), name);
    }
    assert_eq!(files_read(root.path()), ["a.json", "b/c.YML", "d.yaml/e.yaml", "z.yaml"]);
    assert_eq!(codes(&read_path(&root.path().join("notes.md")).diagnostics), ["wrong-type"]);
    assert_eq!(codes(&read_path(&root.path().join("missing")).diagnostics), ["io"]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_and_each_folder_is_read_once() {
    let root = tempfile::tempdir().unwrap();
    let link = |target, name| std::os::unix::fs::symlink(target, root.path().join(name)).unwrap();
    write(root.path(), "a/one.yaml");
    write(root.path(), "..data/two.yaml");
    link("..", "a/loop");
    link("a", "again");
    link("..data/two.yaml", "two.yaml");
    link("nowhere", "dangling");
    link("nowhere", ".#lock.yaml");
    assert_eq!(files_read(root.path()), ["a/one.yaml", "two.yaml"]);
    link("nowhere", "lost.yaml");
    assert_eq!(codes(&read_path(root.path()).diagnostics), ["wrong-type", "io", "wrong-type"]);
}
