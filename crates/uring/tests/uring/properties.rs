//! Random requests give what `LocalFileSystem` gives, however they are read.

use std::ops::Range;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Fixture, outcome, random_bytes, runtime};

/// Not a multiple of any block size, and longer than the longest merge.
const SIZE: u64 = 700_001;

fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    })
}

fn position() -> impl Strategy<Value = u64> {
    prop_oneof![
        4 => 0..SIZE,
        2 => 0..20_000_u64,
        2 => (0..SIZE / 4096).prop_map(|block| block * 4096),
        1 => SIZE - 3..SIZE + 3,
    ]
}

/// Mostly within the file, so that most sets of them succeed.
fn range() -> impl Strategy<Value = Range<u64>> {
    let length = prop_oneof![1 => Just(0), 6 => 1..5_000_u64, 1 => 1..400_000_u64];
    (position(), length, prop::bool::weighted(0.95)).prop_map(|(start, length, clip)| match clip {
        true => start.min(SIZE)..SIZE.min(start + length),
        false => start..start + length,
    })
}

#[test]
fn range_sets() {
    let (fixture, runtime) = (Fixture::new(), runtime());
    let path = fixture.write("data", random_bytes(SIZE as usize));
    let stores = fixture.stores();
    let cases = (vec(range(), 0..40), any::<bool>(), any::<bool>());
    let result = runner().run(&cases, |(mut ranges, sorted, cold)| {
        if sorted {
            ranges.sort_by_key(|range| range.start);
        }
        let expected = outcome(runtime.block_on(fixture.local.get_ranges(&path, &ranges)));
        if cold {
            // Leaves the file partly cached.
            fixture.evict("data");
            let warm = runtime.block_on(fixture.local.get_ranges(&path, &[0..5_000]));
            warm.unwrap();
        }
        for (index, store) in stores.iter().enumerate() {
            let actual = outcome(runtime.block_on(store.get_ranges(&path, &ranges)));
            prop_assert!(actual == expected, "store {index} differs");
        }
        Ok(())
    });
    result.unwrap();
}

async fn get(
    store: &dyn ObjectStore,
    path: &Path,
    range: Option<GetRange>,
) -> object_store::Result<(ObjectMeta, Range<u64>, Bytes)> {
    let options = GetOptions::new().with_range(range);
    let result = store.get_opts(path, options).await?;
    let (meta, range) = (result.meta.clone(), result.range.clone());
    Ok((meta, range, result.bytes().await?))
}

#[test]
fn single_gets() {
    let (fixture, runtime) = (Fixture::new(), runtime());
    let paths = [fixture.write("empty", ""), fixture.write("data", random_bytes(SIZE as usize))];
    let stores = fixture.stores();
    let ranges = prop::option::of(prop_oneof![
        range().prop_map(GetRange::Bounded),
        (position(), position()).prop_map(|(start, end)| GetRange::Bounded(start..end)),
        position().prop_map(GetRange::Offset),
        position().prop_map(GetRange::Suffix),
    ]);
    let result = runner().run(&ranges, |range| {
        for path in &paths {
            let expected = outcome(runtime.block_on(get(&fixture.local, path, range.clone())));
            for (index, store) in stores.iter().enumerate() {
                let actual = outcome(runtime.block_on(get(store, path, range.clone())));
                prop_assert!(actual == expected, "store {index} differs on {path}");
            }
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn odd_names() {
    let (fixture, runtime) = (Fixture::new(), runtime());
    let store = fixture.store(<_>::default());
    let segment = r"([aC1 .:|#%?\\é~*]|%2F|%2e){1,4}";
    let result = runner().run(&vec(segment, 1..3), |segments| {
        let name = segments.join("/");
        let paths = Path::parse(&name).into_iter().chain([Path::from(name)]);
        runtime.block_on(async {
            for path in paths {
                // Some names cannot be written, and then both must fail to read them.
                let payload = path.to_string().into();
                let _ = fixture.local.put_opts(&path, payload, <_>::default()).await;
                let expected = outcome(get(&fixture.local, &path, None).await);
                prop_assert_eq!(outcome(get(&store, &path, None).await), expected);

                let parent = path.parent();
                let expected = fixture.local.list_with_delimiter(parent.as_ref()).await;
                let actual = store.list_with_delimiter(parent.as_ref()).await;
                let parts = |r: object_store::ListResult| (r.common_prefixes, r.objects);
                prop_assert_eq!(outcome(actual.map(parts)), outcome(expected.map(parts)));
            }
            Ok(())
        })
    });
    result.unwrap();
}
