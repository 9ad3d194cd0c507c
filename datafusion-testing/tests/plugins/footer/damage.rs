use std::sync::Arc;

use datafusion_fastscan::FooterExt;
use datafusion_fastscan::footer::CachingReaderFactory;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;

use crate::schemas::Sample;
use crate::support::{Folder, encode, failure, layout, session, wide};

fn with_footer(footer: &[u8]) -> Vec<u8> {
    [b"PAR1", footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

/// A footer whose schema is a chain of `depth` groups.
fn nested_schema(depth: u8) -> Vec<u8> {
    let group = [0x35, 0x02, 0x18, 0x01, b'g', 0x15, 0x02, 0x00];
    let leaf = [0x15, 0x02, 0x25, 0x02, 0x18, 0x01, b'x', 0x00];
    let head = [0x15, 0x02, 0x19, 0xfc, (depth + 1) | 0x80, (depth + 1) >> 7];
    with_footer(
        &[&head[..], &group.repeat(depth.into()), &leaf, &[0x16, 0x00, 0x19, 0x0c, 0x00]].concat(),
    )
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_cause() {
    let good = encode(&wide(3, 0..9), layout(3, 3));
    let cases = [
        (b"PAR1".to_vec(), "has only 4 bytes"),
        (b"id,name\n1,some text\n".to_vec(), "does not end in PAR1"),
        (good[..good.len() / 2].to_vec(), "does not end in PAR1"),
        (good[good.len() - 100..].to_vec(), "its footer claims"),
        (with_footer(&[0x00]), "it has no version"),
        (
            with_footer(&[0x15, 0x02, 0x19, 0xfc, 0xff, 0xff, 0xff, 0xff, 0x07]),
            "a list is longer than",
        ),
        (with_footer(&[0x68, 0xff, 0xff, 0xff, 0xff, 0x0f]), "ends in the middle of a value"),
        (with_footer(&[0xfc; 100_000]), "nest more than 32 deep"),
        (with_footer(&[&[0xf9][..], &[0x19; 100_000]].concat()), "nest more than 32 deep"),
        (nested_schema(200), "nests more than 100 deep"),
    ];
    for (bytes, cause) in cases {
        let folder = Folder::new();
        folder.put("good.parquet", &good);
        let path = folder.put("bad.parquet", bytes);
        let error =
            failure(&session(FooterExt::with_fastscan_footer), &folder.create_statement()).await;
        assert!(
            error.contains(path.to_str().unwrap()) && error.contains(cause),
            "{cause}: {error}"
        );
    }
}

#[tokio::test]
async fn the_deepest_schema_allowed_is_read() {
    let folder = Folder::new();
    folder.put("deep.parquet", nested_schema(100));
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    assert_eq!(crate::support::run(&context, "SELECT count(*) FROM t").await.rows, ["0"]);
}

#[tokio::test]
async fn no_damaged_footer_byte_causes_a_panic() {
    let good = encode(&Sample::new(3).rows.slice(0, 4), layout(2, 2));
    let footer_length =
        u32::from_le_bytes(good[good.len() - 8..][..4].try_into().unwrap()) as usize;
    let (store, path) = (Arc::new(InMemory::new()), Path::from("damaged.parquet"));
    let factory = CachingReaderFactory::new(Arc::clone(&store) as _, Arc::default());
    let mut refused = 0;
    for position in (good.len() - 8 - footer_length..good.len()).step_by(footer_length / 1000 + 1) {
        let mut bytes = good.clone();
        bytes[position] ^= [0xff, 0x80, 0x01][position % 3];
        store.put(&path, bytes.into()).await.unwrap();
        if let Err(error) =
            factory.arrow_reader_metadata(&store.head(&path).await.unwrap(), None).await
        {
            assert!(error.to_string().contains("damaged.parquet"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 100);
}
