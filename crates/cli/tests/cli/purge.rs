//! `fastscan purge` on local tables that PyIceberg wrote. `FASTSCAN_PYTHON` names a Python
//! that has it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

struct Lake {
    folder: PathBuf,
    _root: TempDir,
}

impl Lake {
    fn empty() -> Self {
        let root = TempDir::new().unwrap();
        Self { folder: root.path().canonicalize().unwrap().join("a lake é"), _root: root }
    }

    fn with(tables: &[&str]) -> Self {
        let lake = Self::empty();
        lake.pyiceberg(tables);
        lake
    }

    fn copy(&self) -> Self {
        let copy = Self::empty();
        for file in files_under(&self.folder) {
            let target = copy.folder.join(file.strip_prefix(&self.folder).unwrap());
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::copy(file, target).unwrap();
        }
        copy
    }

    fn pyiceberg(&self, args: &[&str]) {
        const HINT: &str = "set FASTSCAN_PYTHON to a Python with 'pyiceberg[pyarrow,sql-sqlite]'";
        let python = std::env::var("FASTSCAN_PYTHON").unwrap_or_else(|_| "python3".into());
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/iceberg_fixtures.py");
        let mut command = Command::new(python);
        let output = command.arg(script).arg(&self.folder).args(args).output();
        let output = output.expect(HINT);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{stderr}\n{HINT}");
    }

    fn purge(&self, args: &[&str]) -> Command {
        purge(&sqlite_uri(&self.folder), args)
    }

    fn files(&self) -> BTreeSet<PathBuf> {
        files_under(&self.folder.join("warehouse"))
    }
}

fn sqlite_uri(folder: &Path) -> String {
    format!("sqlite:///{}/catalog.db", folder.display())
}

fn purge(catalog_uri: &str, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastscan"));
    command.args(["purge", "--catalog-uri", catalog_uri]);
    command.args(args).env("NO_PROXY", "127.0.0.1").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let expand = |path: PathBuf| match path.is_dir() {
        true => files_under(&path),
        false => [path].into(),
    };
    paths.flat_map(expand).collect()
}

/// Checks the exit code, and that the output has each phrase however it is spaced.
#[track_caller]
fn expect(mut command: Command, code: i32, phrases: &[&str]) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(words.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

#[test]
fn deletes_only_when_told_to() {
    let lake = Lake::with(&["events", "partitioned"]);
    let before = lake.files();
    let counts = ["data files 5 ", "manifests 5 ", "metadata files 6 ", "total 21 "];

    expect(lake.purge(&["db.events", "--dry-run", "--yes"]), 0, &counts);
    let listed = format!("delete file://{}", before.first().unwrap().display());
    expect(lake.purge(&["db.events", "--dry-run", "--list-files"]), 0, &[&listed]);
    expect(lake.purge(&["db.events"]), 1, &["delete 21 files", "Nothing was changed"]);
    expect(lake.purge(&["db.absent", "--yes"]), 1, &["no table db.absent"]);
    expect(lake.purge(&["db.events' OR ''='", "--yes"]), 1, &["no table"]);
    expect(lake.purge(&["events", "--yes"]), 2, &["NAMESPACE.NAME"]);
    expect(lake.purge(&["db.events", "--yes", "--catalog-name=other"]), 1, &[": local"]);
    assert_eq!(lake.files(), before);

    expect(lake.purge(&["--catalog-name", "local", "db.events", "--yes"]), 0, &counts);
    let three_slashes = format!("sqlite://{}/catalog.db", lake.folder.display());
    expect(purge(&three_slashes, &["db.partitioned", "--yes"]), 0, &["Purged db.partitioned"]);
    assert_eq!(lake.files(), BTreeSet::new());
}

#[test]
fn never_creates_or_alters_a_file_that_is_no_catalog() {
    let folder = TempDir::new().unwrap();
    let (uri, file) = (sqlite_uri(folder.path()), folder.path().join("catalog.db"));

    expect(purge(&uri, &["db.t", "--yes"]), 1, &["no SQLite catalog"]);
    assert!(!file.exists());

    fs::write(&file, "").unwrap();
    expect(purge(&uri, &["db.t", "--yes"]), 1, &["as an Iceberg catalog"]);
    assert_eq!(fs::read(&file).unwrap(), b"");
}

#[test]
fn asks_again_after_a_commit_lands_during_the_question() {
    let lake = Lake::with(&["events"]);
    let mut command = lake.purge(&["db.events"]);
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut answers = child.stdin.take().unwrap();
    let mut questions = BufReader::new(child.stderr.take().unwrap()).split(b']');
    let mut next_question = || String::from_utf8(questions.next().unwrap().unwrap()).unwrap();

    assert!(next_question().contains("delete 21 files"));
    lake.pyiceberg(&["--append", "events"]);
    writeln!(answers, "y").unwrap();
    assert!(next_question().contains("delete 25 files"));
    assert_eq!(lake.files().len(), 25);
    writeln!(answers, "yes").unwrap();

    assert!(child.wait().unwrap().success());
    assert_eq!(lake.files(), BTreeSet::new());
}

#[test]
fn says_which_files_it_keeps_and_why() {
    let lake = Lake::with(&["no_gc", "dotted", "imported"]);
    let outside = lake.folder.join("warehouse/db/dotted_source.parquet");
    let listed = format!("file://{}", outside.display());

    expect(lake.purge(&["db.no_gc", "-y"]), 1, &["refusing", "gc.enabled=false"]);
    expect(lake.purge(&["db.dotted", "-y"]), 0, &["outside the table's location", &listed]);
    expect(lake.purge(&["db.imported", "-y", "--delete-outside-location"]), 0, &[]);

    let mut left = lake.files();
    assert!(left.remove(&outside));
    assert_eq!(left, files_under(&lake.folder.join("warehouse/db/no_gc")));
    assert_eq!(left.len(), 9);
}

fn data_files(lake: &Lake) -> Vec<PathBuf> {
    files_under(&lake.folder.join("warehouse/db/events/data")).into_iter().collect()
}

#[test]
fn checks_every_catalog_in_the_file() {
    let lake = Lake::with(&["events"]);
    let shared = data_files(&lake).remove(0);
    lake.pyiceberg(&["--catalog=other", "--adopt", shared.to_str().unwrap()]);
    let args = ["db.events", "--catalog-name=local"];
    let purge = |more: &[&str]| lake.purge(&[&args[..], more].concat());

    expect(purge(&["--dry-run", "--skip-other-manifests"]), 0, &["total 21 "]);
    expect(purge(&["-y"]), 0, &["manifests of 1 other table", "Kept 1 file", "another table"]);
    assert_eq!(data_files(&lake), [shared]);

    lake.pyiceberg(&["events"]);
    lake.pyiceberg(&["events", "--catalog=other"]);
    expect(purge(&["-y"]), 1, &["db.events of catalog other", "overlaps"]);
}

#[cfg(unix)]
#[test]
fn sees_through_symbolic_links() {
    use std::os::unix::fs::symlink;

    // Another table reaches one file through a link to it, and one through a link to its folder.
    let lake = Lake::with(&["events"]);
    let data = data_files(&lake);
    let (link, alias) = (lake.folder.join("link.parquet"), lake.folder.join("alias"));
    symlink(&data[0], &link).unwrap();
    symlink(data[1].parent().unwrap(), &alias).unwrap();
    let aliased = alias.join(data[1].file_name().unwrap());
    lake.pyiceberg(&["--adopt", link.to_str().unwrap(), aliased.to_str().unwrap()]);
    expect(lake.purge(&["db.events", "-y"]), 0, &["Kept 2 files"]);
    assert_eq!(data_files(&lake), data[..2]);

    // The table's data folder leads out of its location. A link above the location is harmless.
    let lake = Lake::with(&["events"]);
    for (from, to) in [("warehouse/db/events/data", "elsewhere"), ("warehouse", "moved")] {
        fs::rename(lake.folder.join(from), lake.folder.join(to)).unwrap();
        symlink(lake.folder.join(to), lake.folder.join(from)).unwrap();
    }
    expect(lake.purge(&["db.events", "-y"]), 0, &["Kept 5 files", "symbolic link", "total 16 "]);
    assert_eq!(files_under(&lake.folder.join("elsewhere")).len(), 5);
}

#[test]
fn purging_in_a_copied_folder_keeps_the_original() {
    let lake = Lake::with(&["events"]);
    let (untouched, committed_to, rearranged) = (lake.copy(), lake.copy(), lake.copy());
    let beside_warehouse = rearranged.folder.join("catalogs/local");
    fs::create_dir_all(&beside_warehouse).unwrap();
    fs::rename(rearranged.folder.join("catalog.db"), beside_warehouse.join("catalog.db")).unwrap();
    // This writes four files into the original's folder.
    committed_to.pyiceberg(&["--append", "events"]);
    let before = lake.files();

    expect(untouched.purge(&["db.events", "--yes"]), 0, &["looks like a copy", "Kept 21 files"]);
    expect(committed_to.purge(&["db.events", "--yes"]), 0, &["looks like a copy", "Kept 25 files"]);
    let command = purge(&sqlite_uri(&beside_warehouse), &["db.events", "--yes"]);
    expect(command, 0, &["looks like a copy", "Kept 21 files"]);

    assert_eq!(lake.files(), before);
    expect(lake.purge(&["db.events", "--yes"]), 0, &["total 21 "]);
}

#[test]
fn damage_and_failed_deletes_exit_non_zero() {
    let lake = Lake::with(&["events"]);
    let with_ending = |ending| {
        let files = lake.files().into_iter().map(|f| f.display().to_string());
        files.filter(|f| f.ends_with(ending)).collect::<Vec<_>>()
    };
    let (manifest, data) = (&with_ending("-m0.avro")[0], with_ending(".parquet"));

    let intact = fs::read(manifest).unwrap();
    fs::write(manifest, &intact[..100]).unwrap();
    expect(lake.purge(&["db.events", "-y"]), 1, &[manifest, "--skip-unreadable"]);
    let skipping = lake.purge(&["db.events", "--dry-run", "--skip-unreadable"]);
    expect(skipping, 0, &["Skipping", "data files 4 "]);
    assert_eq!(lake.files().len(), 21);
    fs::write(manifest, intact).unwrap();

    // Not even root can unlink a folder.
    fs::remove_file(&data[0]).unwrap();
    fs::create_dir(&data[0]).unwrap();
    fs::remove_file(&data[1]).unwrap();
    let failure = format!("cannot delete file://{}", data[0]);
    expect(lake.purge(&["db.events", "-y"]), 1, &[&failure, "Already gone: 1 file"]);
    assert_eq!(lake.files().len(), 3);

    fs::remove_dir(&data[0]).unwrap();
    expect(lake.purge(&["db.events", "-y"]), 0, &["unfinished", "Purged db.events"]);
    assert_eq!(lake.files(), BTreeSet::new());
}

/// Serves HTTP on the loopback interface and returns its URL. `answer` gets a request's first
/// line, headers and body, and gives the status and the body.
fn listen(answer: impl Fn(&str, &[String], &[u8]) -> (u16, Vec<u8>) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut connection in listener.incoming().map(Result::unwrap) {
            let mut reader = BufReader::new(&connection);
            let lines = reader.by_ref().lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some((request, headers)) = head.split_first() else { continue };
            let length = headers.iter().find_map(|h| h.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            reader.read_exact(&mut body).unwrap();

            let (status, mut body) = answer(request.trim_end_matches(" HTTP/1.1"), headers, &body);
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status} \r\ncontent-length: {length}\r\netag: \"0\"\r\n\
                 last-modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nconnection: close\r\n\r\n"
            );
            if request.starts_with("HEAD ") {
                body.clear();
            }
            connection.write_all(&[head.into_bytes(), body].concat()).unwrap();
        }
    });
    url
}

/// The tables of namespace `db`, each with its metadata file.
type RestTables = Mutex<BTreeMap<String, String>>;

/// Answers one request of the REST catalog protocol.
fn rest(tables: &RestTables, request: &str, head: &[String], body: &[u8]) -> (u16, Vec<u8>) {
    let mut tables = tables.lock().unwrap();
    let table = request.split_once(" /v1/namespaces/db/tables/");
    let (status, response) = match (request, table) {
        _ if !head.contains(&"authorization: Bearer secret".into()) => (401, json!({})),
        ("GET /v1/config", _) => (200, json!({"defaults": {}, "overrides": {}})),
        ("GET /v1/namespaces", _) => (200, json!({"namespaces": [["db"]]})),
        ("GET /v1/namespaces?parent=db", _) => (200, json!({"namespaces": []})),
        ("GET /v1/namespaces/db/tables", _) => {
            let names = tables.keys().map(|name| json!({"namespace": ["db"], "name": name}));
            (200, json!({"identifiers": names.collect::<Vec<_>>()}))
        }
        ("POST /v1/tables/rename", _) => {
            let rename: Value = serde_json::from_slice(body).unwrap();
            let name = |end: &str| rename[end]["name"].as_str().unwrap().to_owned();
            let metadata_file = tables.remove(&name("source")).unwrap();
            tables.insert(name("destination"), metadata_file);
            (200, json!({}))
        }
        (_, Some(("GET", name))) => {
            let metadata = fs::read(tables[name].strip_prefix("file://").unwrap()).unwrap();
            let metadata: Value = serde_json::from_slice(&metadata).unwrap();
            (200, json!({"metadata-location": tables[name], "metadata": metadata}))
        }
        (_, Some(("DELETE", name))) if tables.remove(name).is_some() => (200, json!({})),
        _ => (400, json!({})),
    };
    (status, response.to_string().into())
}

#[test]
fn works_through_a_rest_catalog() {
    let lake = Lake::with(&["events"]);
    let versions = fs::read(lake.folder.join("tables.json")).unwrap();
    let versions: BTreeMap<String, Vec<String>> = serde_json::from_slice(&versions).unwrap();
    let current = versions["events"].last().unwrap();
    let entries = ["events", "twin"].map(|name| (name.to_owned(), current.clone()));
    let tables = Arc::new(RestTables::new(entries.into()));
    let served = Arc::clone(&tables);
    let uri = listen(move |request, head, body| rest(&served, request, head, body));
    let args = ["db.events", "--yes", "--property", "token=secret"];

    expect(purge(&uri, &args), 1, &["db.twin", "same UUID"]);
    assert_eq!(lake.files().len(), 21);

    tables.lock().unwrap().remove("twin");
    expect(purge(&uri, &args), 0, &["total 21 "]);
    assert_eq!(lake.files(), BTreeSet::new());
    assert!(tables.lock().unwrap().is_empty());
}

/// Answers one request of the S3 protocol from `root`, which has a folder for each bucket.
fn s3(root: &Path, request: &str, head: &[String], body: &[u8]) -> (u16, Vec<u8>) {
    if !head.iter().any(|header| header.contains("Credential=the-key/")) {
        return (403, Vec::new());
    }
    let (method, target) = request.split_once(" /").unwrap();
    match (method, target.strip_suffix("?delete")) {
        ("GET" | "HEAD", _) => fs::read(root.join(target)).map_or((404, Vec::new()), |b| (200, b)),
        ("POST", Some(bucket)) => {
            let mut deleted = String::new();
            for element in str::from_utf8(body).unwrap().split("<Key>").skip(1) {
                let (key, _) = element.split_once("</Key>").unwrap();
                fs::remove_file(root.join(bucket).join(key)).unwrap();
                deleted += &format!("<Deleted><Key>{key}</Key></Deleted>");
            }
            (200, format!("<DeleteResult>{deleted}</DeleteResult>").into())
        }
        _ => (400, Vec::new()),
    }
}

#[test]
fn deletes_from_s3_in_bulk() {
    let lake = Lake::with(&["events", "--bucket=lake"]);
    let bulk_deletes = Arc::new(AtomicUsize::new(0));
    let (root, counter) = (lake.folder.clone(), Arc::clone(&bulk_deletes));
    let endpoint = listen(move |request, head, body| {
        counter.fetch_add(request.ends_with("?delete").into(), Ordering::Relaxed);
        s3(&root, request, head, body)
    });
    let purge_as = |key_id: &str| {
        let mut command = lake.purge(&["db.events", "--yes"]);
        // The environment's endpoint is the same, so that no mistake can reach a real bucket.
        command.env("AWS_ENDPOINT", &endpoint).args([
            format!("--property=s3.endpoint={endpoint}"),
            "--property=s3.region=us-east-1".into(),
            format!("--property=s3.access-key-id={key_id}"),
            "--property=s3.secret-access-key=secret".into(),
        ]);
        command
    };

    expect(purge_as("another-key"), 1, &["s3://lake/warehouse/db/events/metadata/", "403"]);
    assert_eq!(files_under(&lake.folder.join("lake")).len(), 21);

    expect(purge_as("the-key"), 0, &["total 21 "]);
    assert_eq!(files_under(&lake.folder.join("lake")), BTreeSet::new());
    assert_eq!(bulk_deletes.load(Ordering::Relaxed), 5);
}

/// A REST catalog whose one table has names that need escaping, and keys for two prefixes.
#[test]
fn follows_a_rest_catalogs_names_and_storage_settings() {
    const NAMESPACE: (&str, &str) = ("a b/c+d", "a%20b%2Fc%2Bd");
    const TABLE: (&str, &str) = ("t%41?x#y/z", "t%2541%3Fx%23y%2Fz");
    let lake = Lake::with(&["events", "--bucket=lake"]);
    let files = files_under(&lake.folder.join("lake"));
    let current = files.iter().rfind(|f| f.extension().unwrap() == "json").unwrap();
    let metadata: Value = serde_json::from_slice(&fs::read(current).unwrap()).unwrap();
    let location = format!("s3://{}", current.strip_prefix(&lake.folder).unwrap().display());

    let root = lake.folder.clone();
    let endpoint = listen(move |request, head, body| {
        let is_data = String::from_utf8_lossy(body).contains("/data/");
        let key = if is_data { "Credential=data-key/" } else { "Credential=table-key/" };
        match head.iter().any(|header| header.contains(key)) {
            true => s3(&root, request, &["Credential=the-key/".into()], body),
            false => (403, Vec::new()),
        }
    });
    let credentials = [("", "table-key"), ("/data", "data-key")].map(|(folder, key)| {
        let config = json!({"s3.access-key-id": key, "s3.secret-access-key": "secret"});
        json!({"prefix": format!("s3://lake/warehouse/db/events{folder}"), "config": config})
    });
    let loaded = json!({
        "metadata-location": location,
        "metadata": metadata,
        "config": {"s3.endpoint": endpoint, "s3.region": "us-east-1"},
        "storage-credentials": credentials,
    });
    let name = Arc::new(Mutex::new(Some(TABLE.0.to_owned())));
    let served = Arc::clone(&name);
    let uri = listen(move |request, head, body| {
        let mut name = served.lock().unwrap();
        let tables = format!("/v1/p/namespaces/{}/tables", NAMESPACE.1);
        let table = format!("{tables}/{}", name.as_ref().unwrap().replace(TABLE.0, TABLE.1));
        let has = |header: &str| head.iter().any(|own| own == header);
        let response = match request.split_once(' ').unwrap() {
            ("POST", "/v1/oauth/tokens") => json!({"access_token": "t", "token_type": "bearer"}),
            _ if !has("authorization: Bearer t") || !has("x-realm: r") => return (401, Vec::new()),
            ("GET", "/v1/config") => json!({"defaults": {}, "overrides": {"prefix": "p"}}),
            ("GET", "/v1/p/namespaces") => json!({"namespaces": [[NAMESPACE.0]]}),
            ("GET", "/v1/p/namespaces?parent=a+b%2Fc%2Bd") => json!({"namespaces": []}),
            ("GET", path) if path == tables => {
                json!({"identifiers": [{"namespace": [NAMESPACE.0], "name": *name}]})
            }
            ("GET", path) if path == table => loaded.clone(),
            ("DELETE", path) if path == table => json!(name.take()),
            ("POST", "/v1/p/tables/rename") => {
                let rename: Value = serde_json::from_slice(body).unwrap();
                assert_eq!(rename["source"]["name"].as_str(), name.as_deref());
                json!(name.replace(rename["destination"]["name"].as_str().unwrap().into()))
            }
            _ => return (400, Vec::new()),
        };
        (200, response.to_string().into())
    });
    let purge_with = |property: &str| {
        let mut command = purge(&uri, &[&format!("{}.{}", NAMESPACE.0, TABLE.0), "--yes"]);
        for property in ["credential=id:secret", "header.x-realm=r", property] {
            command.args(["--property", property]);
        }
        command.env("AWS_ENDPOINT", &endpoint).env("AWS_REGION", "us-east-1");
        command.env("AWS_ACCESS_KEY_ID", "ambient").env("AWS_SECRET_ACCESS_KEY", "secret");
        command
    };

    expect(purge_with("s3.delete-enabled=false"), 1, &["s3.delete-enabled=false"]);
    assert_eq!(files_under(&lake.folder.join("lake")), files);

    expect(purge_with("s3.delete-enabled=true"), 0, &["total 21 "]);
    assert_eq!(files_under(&lake.folder.join("lake")), BTreeSet::new());
    assert_eq!(*name.lock().unwrap(), None);
}
