//! Flags, scripts, exit statuses and the demo.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Ran, fastscan, piped, quietly, run};

fn run_script(bytes: &[u8]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a script.sql");
    std::fs::write(&path, bytes).unwrap();
    quietly(&["-f", path.to_str().unwrap()])
}

#[test]
fn a_quiet_success_prints_only_rows() {
    let ran = quietly(&["-c", "SELECT 1 AS a", "SELECT 'x' AS b"]);
    assert_eq!((ran.ok, &*ran.out, &*ran.errors), (true, "{\"a\":1}\n{\"b\":\"x\"}\n", ""));
}

#[test]
fn a_failed_command_stops_the_rest() {
    let ran = quietly(&["-c", "SELECT * FROM nowhere", "SELECT 1 AS a"]);
    assert!(!ran.ok && ran.out.is_empty() && ran.errors.contains("nowhere"), "{ran:?}");
}

#[test]
fn a_script_goes_on_after_a_failure_and_names_its_line() {
    let ran = run_script(b"SELECT 1 AS a;\n\nSELECT * FROM nowhere;\nSELECT 2 AS a");
    assert_eq!((ran.ok, &*ran.out), (false, "{\"a\":1}\n{\"a\":2}\n"));
    assert!(ran.errors.contains("line 3 of") && ran.errors.contains("a script.sql"), "{ran:?}");
}

#[test]
fn semicolons_in_text_and_comments_end_nothing() {
    let ran =
        run_script(b"-- a; b\nSELECT 'x;\n--y' /* ; /* ; */ */ AS \"a;\"; SELECT $$;$$ AS b;");
    assert_eq!(ran.out, "{\"a;\":\"x;\\n--y\"}\n{\"b\":\";\"}\n", "{ran:?}");
}

#[test]
fn scripts_are_read_as_editors_save_them() {
    let text = "-- note\nSELECT 'é' AS a;\n";
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    let old_mac = text.replace('\n', "\r").into_bytes();
    for bytes in [marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), old_mac]
    {
        let ran = run_script(&bytes);
        assert_eq!((ran.ok, &*ran.out), (true, "{\"a\":\"é\"}\n"), "{ran:?}");
    }
    let ran = run_script(b"SELECT '\xe9';");
    assert!(!ran.ok && ran.errors.contains("line 1 is not UTF-8"), "{ran:?}");
}

#[cfg(unix)]
#[test]
fn a_script_runs_while_it_is_still_being_written() {
    let mut command = fastscan(&["-q", "--format", "nd-json", "-f", "/dev/stdin"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for number in 0..2 {
        writeln!(input, "SELECT {number} AS a;").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), format!("{{\"a\":{number}}}"));
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_missing_script_is_named_before_anything_runs() {
    let ran = quietly(&["-f", "no-such-file.sql"]);
    assert!(!ran.ok && ran.errors.contains("cannot open no-such-file.sql"), "{ran:?}");
}

#[test]
fn flags_choose_the_plug_ins() {
    let folder = tempfile::tempdir().unwrap();
    let signs = ["footer_cache_", "files_listed", "row_filter=auto", "inline_reads"];
    let present = |flags: &[&str]| {
        let statements = [
            "COPY (VALUES (1)) TO 't.parquet'",
            "EXPLAIN ANALYZE SELECT * FROM 't.parquet'",
            "SELECT * FROM fastscan_io()",
        ];
        let start = ["-p", folder.path().to_str().unwrap()];
        let ran = quietly(&[flags, &start, &["-c"], &statements].concat());
        assert!(ran.out.contains("DataSourceExec"), "{ran:?}");
        signs.map(|sign| ran.out.contains(sign))
    };
    assert_eq!(present(&[]), [true; 4]);
    assert_eq!(present(&["--stock"]), [false; 4]);
    assert_eq!(present(&["--without", "footer"]), [false, false, false, true]);
    assert_eq!(present(&["--without", "statistics"]), [true, false, true, true]);
    assert_eq!(present(&["--without", "nested"]), [true, true, false, true]);
    assert_eq!(present(&["--without", "uring"]), [true, true, true, false]);
}

#[test]
fn the_memory_limit_and_the_row_limit_apply() {
    let sql = "SELECT array_agg(value) FROM generate_series(1, 1000000)";
    let ran = quietly(&["-m", "1m", "-c", sql]);
    assert!(!ran.ok && ran.errors.contains("Resources exhausted"), "{ran:?}");
    let sql = "SELECT * FROM generate_series(101, 109)";
    let ran = run(&["-q", "--format", "table", "--maxrows", "2", "-c", sql]);
    assert!(ran.out.contains("102") && !ran.out.contains("103"), "{ran:?}");
}

#[test]
fn the_demo_compares_rows_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = fastscan(&["demo", "--files", "2", "--columns", "12"]);
    let output = demo.env("TMPDIR", folder.path()).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && printed.contains(folder.path().to_str().unwrap()));
    assert_eq!(printed.lines().filter(|line| line.ends_with("match")).count(), 5, "{printed}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_folder_is_a_table_whichever_marker_is_listed_first() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    assert!(quietly(&["-p", path, "-c", "COPY (SELECT 1 AS a) TO 'out/part-0.parquet'"]).ok);
    for marker in 0..30 {
        std::fs::write(folder.path().join(format!("out/_committed_{marker}")), "{}").unwrap();
    }
    let ran = quietly(&["-p", path, "-c", "SELECT a FROM 'out/'"]);
    assert_eq!(ran.out, "{\"a\":1}\n", "{ran:?}");
}

#[test]
fn rc_files_run_before_commands_and_files() {
    let folder = tempfile::tempdir().unwrap();
    let [rc, script] = ["rc.sql", "query.sql"].map(|name| folder.path().join(name));
    std::fs::write(&rc, "CREATE VIEW v AS SELECT 7 AS a;").unwrap();
    std::fs::write(&script, "SELECT a FROM v;").unwrap();
    for query in [["-c", "SELECT a FROM v"], ["-f", script.to_str().unwrap()]] {
        let ran = quietly(&[&["--rc", rc.to_str().unwrap()], &query[..]].concat());
        assert_eq!((ran.ok, &*ran.out), (true, "{\"a\":7}\n"), "{ran:?}");
    }
    let ran = quietly(&["--rc", "no-such-file.sql", "-c", "SELECT 1"]);
    assert!(!ran.ok && ran.out.is_empty() && ran.errors.contains("no-such-file.sql"), "{ran:?}");
}

#[test]
fn a_script_that_includes_itself_is_stopped() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("loop.sql"), "\\i loop.sql\n").unwrap();
    let ran = quietly(&["-p", folder.path().to_str().unwrap(), "-c", "\\i loop.sql"]);
    assert!(!ran.ok && ran.errors.contains("nested more than 16 deep"), "{ran:?}");
}

#[test]
fn piped_data_is_a_table_unless_the_pipe_carries_sql() {
    let create = |name, format| {
        format!("CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '/dev/stdin'")
    };
    let sum = "SELECT sum(t.a + u.a) AS n FROM t, u";
    let statements = [&create("t", "CSV"), &create("u", "CSV"), sum, &create("v", "JSON")];
    let ran = piped(&[&["-q", "--format", "csv", "-c"], &statements[..]].concat(), b"a\n1\n2\n");
    assert!(ran.out == "n\n12\n" && ran.errors.contains("already read"), "{ran:?}");
    let ran = piped(&["-q"], create("t", "CSV").as_bytes());
    assert!(!ran.ok && ran.errors.contains("give the SQL with -c or -f"), "{ran:?}");
}
