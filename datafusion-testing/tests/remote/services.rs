//! Tests on real MinIO, worker processes and the CLI. `ci/integration.sh` sets these up, names
//! them in `FASTSCAN_*` variables, and runs the tests.

mod cache;
mod cluster;
mod index;
mod proxy;
mod purge;
mod s3;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use futures::{StreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

const BUCKET: &str = "s3://lake";

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run ci/integration.sh"))
}

/// A folder of `benchmarks/generate.py`'s output, such as `small/nested`.
fn data(name: &str) -> PathBuf {
    Path::new(&variable("FASTSCAN_DATA")).join(name)
}

/// How to reach MinIO through `endpoint`, as environment variables.
fn s3_settings(endpoint: &str) -> [(&'static str, String); 6] {
    [
        ("AWS_ENDPOINT", endpoint.into()),
        ("AWS_ALLOW_HTTP", "true".into()),
        ("AWS_REGION", "us-east-1".into()),
        ("AWS_ACCESS_KEY_ID", variable("MINIO_ROOT_USER")),
        ("AWS_SECRET_ACCESS_KEY", variable("MINIO_ROOT_PASSWORD")),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
    ]
}

fn minio() -> Arc<dyn ObjectStore> {
    let settings = s3_settings(&variable("FASTSCAN_MINIO"));
    object_store::parse_url_opts(&Url::parse(BUCKET).unwrap(), settings).unwrap().0.into()
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

async fn upload(folder: &Path, prefix: &str) {
    let store = &minio();
    let put = |path: PathBuf| async move {
        let key = format!("{prefix}/{}", path.strip_prefix(folder).unwrap().display());
        store.put(&key.into(), fs::read(&path).unwrap().into()).await.unwrap();
    };
    stream::iter(files_under(folder)).for_each_concurrent(4, put).await;
}

fn create(location: &str) -> String {
    format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}/'")
}

/// The CLI, about to run `statements` and print their rows as CSV.
fn cli(statements: &[&str]) -> Command {
    let mut command = Command::new(variable("FASTSCAN_CLI"));
    command.args(["--format", "csv", "--command"]).args(statements);
    // Even a request that should never be made must stay on loopback.
    command.env("HTTPS_PROXY", variable("FASTSCAN_MINIO")).env_remove("https_proxy");
    command
}

/// What a command printed.
struct Printed {
    succeeded: bool,
    out: String,
    errors: String,
}

impl Printed {
    fn by(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let (out, errors) = (text(output.stdout), text(output.stderr));
        Self { succeeded: output.status.success(), out, errors }
    }

    /// Checks that the command succeeded, warned of nothing, and printed `line`.
    #[track_caller]
    fn expect(&self, line: &str) {
        assert!(self.succeeded && self.errors.is_empty(), "{}", self.errors);
        assert!(self.out.lines().any(|printed| printed == line), "{line} is not in {}", self.out);
    }
}

/// A process that does not outlive its test.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
