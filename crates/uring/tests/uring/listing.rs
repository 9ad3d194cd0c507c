//! Listings equal `LocalFileSystem`'s, entry for entry and in the same order.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;

use crate::support::{Fixture, outcome};

async fn assert_same(fixture: &Fixture, prefix: &str, offset: &str) {
    let (prefix, offset) = (Path::parse(prefix).unwrap(), Path::parse(offset).unwrap());
    let observe = async |store: &dyn ObjectStore| {
        let all: Vec<_> = store.list(Some(&prefix)).map(outcome).collect().await;
        let after = store.list_with_offset(Some(&prefix), &offset);
        let after: Vec<_> = after.map(outcome).collect().await;
        let level = outcome(store.list_with_delimiter(Some(&prefix)).await);
        (all, after, level.map(|l| (l.common_prefixes, l.objects)))
    };
    let actual = observe(&fixture.store(<_>::default())).await;
    assert_eq!(actual, observe(&fixture.local).await, "under '{prefix}'");
}

#[tokio::test]
async fn odd_names_links_and_prefixes() {
    let fixture = Fixture::new();
    let names = "top a/one a/two#1 a/two#x a/b#2/three a/b/c/deep t=10:30/x a/%41 a/é ab/other";
    for name in names.split(' ') {
        fixture.write(name, name);
    }
    fs::create_dir(fixture.path("a/empty")).unwrap();
    for (target, link) in [
        ("../top", "a/file-link"),
        ("../ab", "a/directory-link"),
        ("nowhere", "a/broken"),
        ("/dev/null", "a/device"),
    ] {
        symlink(target, fixture.path(link)).unwrap();
    }
    let prefixes = "a a/b a/b#2 a/empty a/directory-link a/file-link a/broken t=10:30 top \
                    top/child missing";
    for prefix in prefixes.split_whitespace().chain([""]) {
        assert_same(&fixture, prefix, "a/file-link").await;
    }
}

#[tokio::test]
async fn directories_larger_than_a_batch() {
    let fixture = Fixture::new();
    for index in 0..3000 {
        fixture.write(&format!("flat/{index}"), index.to_string());
    }
    for index in 0..72 {
        fixture.write(&format!("flat/part={index}/data"), "");
    }
    assert_same(&fixture, "flat", "flat/2").await;
    let listed: Vec<_> = (fixture.store(<_>::default()).list(None).try_collect().await).unwrap();
    assert_eq!(listed.len(), 3072);
}

#[tokio::test]
async fn loops_and_unrepresentable_names_are_errors() {
    let fixture = Fixture::new();
    let directories = ["cycle", "self", "control", "binary"];
    for directory in directories {
        fixture.write(&format!("{directory}/file"), "x");
    }
    symlink(".", fixture.path("cycle/again")).unwrap();
    symlink("link", fixture.path("self/link")).unwrap();
    fs::write(fixture.path("control/new\nline"), "x").unwrap();
    fs::write(fixture.path(OsStr::from_bytes(b"binary/\xff")), "x").unwrap();

    let store = fixture.store(<_>::default());
    for directory in directories {
        assert_same(&fixture, directory, "").await;
        let listing = store.list(Some(&directory.into())).try_collect::<Vec<_>>();
        let error = listing.await.unwrap_err().to_string();
        assert!(error.contains(directory), "{error}");
    }
}
