//! The CLI's cache folder, with real processes on MinIO.

use std::process::{Command, Stdio};
use std::sync::mpsc;

use object_store::ObjectStoreExt;

use super::proxy::Proxy;
use super::{Printed, Process, cli, create, minio, s3_settings};
use crate::support::{Folder, encode, layout, wide};

const FILES: i64 = 8;
const ROWS: i64 = 100_000;

async fn upload(prefix: &str) {
    for n in 0..FILES {
        let file = encode(&wide(2, n * ROWS..(n + 1) * ROWS), layout(ROWS as usize, 10_000));
        minio().put(&format!("{prefix}/{n}.parquet").into(), file.into()).await.unwrap();
    }
}

/// A query for the rows whose `c0` ends in `digit`, and the line that it prints.
fn query(proxy: &Proxy, folder: &Folder, prefix: &str, digit: i64) -> (Command, String) {
    let sql = format!("SELECT sum(c1) FROM t WHERE c0 % 10 = {digit}");
    let mut command = cli(&[&create(&format!("s3://lake/{prefix}")), &sql]);
    command.arg("--cache-dir").arg(folder.path()).envs(s3_settings(&proxy.endpoint));
    (command, (digit..FILES * ROWS).step_by(10).map(|row| row + 1000).sum::<i64>().to_string())
}

fn check(proxy: &Proxy, folder: &Folder, prefix: &str, digit: i64) -> usize {
    let (mut command, line) = query(proxy, folder, prefix, digit);
    Printed::by(&mut command).expect(&line);
    proxy.take().gets
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_second_process_makes_no_get() {
    upload("restart").await;
    let (proxy, folder) = (Proxy::new(), Folder::new());
    assert!(check(&proxy, &folder, "restart", 1) >= FILES as usize);
    assert_eq!(check(&proxy, &folder, "restart", 2), 0);
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_kill_while_the_cache_is_written_loses_only_bytes() {
    upload("killed").await;
    for requests in [6, 12, 16, 20] {
        let (folder, (sender, seen)) = (Folder::new(), mpsc::channel());
        let watched = Proxy::calling(move |_| sender.send(()).unwrap_or(()));
        let process =
            Process(query(&watched, &folder, "killed", 1).0.stdout(Stdio::null()).spawn().unwrap());
        (0..requests)
            .for_each(|_| seen.recv_timeout(std::time::Duration::from_secs(5)).unwrap_or(()));
        drop(process);
        let proxy = Proxy::new();
        check(&proxy, &folder, "killed", 2);
        assert_eq!(check(&proxy, &folder, "killed", 3), 0);
    }
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn processes_can_share_a_folder() {
    upload("shared").await;
    let (proxy, folder) = (Proxy::new(), Folder::new());
    std::thread::scope(|threads| {
        for digit in 0..3 {
            let (mut command, line) = query(&proxy, &folder, "shared", digit);
            // A process that finds the folder in use says so, unless it is quiet.
            threads.spawn(move || Printed::by(command.arg("-q")).expect(&line));
        }
    });
    check(&proxy, &folder, "shared", 4);
    assert_eq!(check(&proxy, &folder, "shared", 5), 0);
}
