//! Whole exports, row limits, and an output that is closed or full.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{fastscan, piped, run};

const FORMATS: [&str; 6] = ["csv", "tsv", "json", "nd-json", "table", "automatic"];

/// A hundred batches, where datafusion-cli would print five.
const QUERY: [&str; 4] = ["-b", "10", "-c", "SELECT value AS a FROM range(1000)"];

fn numbers(text: &str) -> Vec<usize> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

#[test]
fn every_format_is_whole() {
    for format in FORMATS {
        for engine in [&[][..], &["--stock"]] {
            let ran = run(&[engine, &["-q", "--format", format], &QUERY].concat());
            assert_eq!((ran.ok, &*ran.errors), (true, ""), "{format}");
            assert_eq!(numbers(&ran.out), Vec::from_iter(0..1000), "{format}");
            if format == "json" {
                assert_eq!(
                    serde_json::from_str::<Vec<serde_json::Value>>(&ran.out).unwrap().len(),
                    1000
                );
            } else if format != "nd-json" {
                assert_eq!(ran.out.matches('a').count(), 1, "{format} has one header");
            }
        }
    }
}

#[test]
fn every_way_in_exports_all_rows() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("export.sql");
    let script = format!("\\pset format csv\n{};\n", QUERY[3]);
    std::fs::write(&path, &script).unwrap();
    let (path, include) = (path.to_str().unwrap(), format!("\\i {}", path.display()));
    let expected: String = (0..1000).map(|number| format!("{number}\n")).collect();
    for way in [&[][..], &["-f", path], &["-c", &include], &["--rc", path, "-c", "\\q"]] {
        let ran = piped(&[&["-q", "-b", "10"], way].concat(), script.as_bytes());
        assert_eq!((ran.ok, ran.out), (true, format!("a\n{expected}")), "{way:?}");
    }
}

#[test]
fn a_row_limit_is_exact_and_says_so() {
    for format in FORMATS {
        let ran = run(&[&["-q", "--format", format, "--maxrows", "25"], &QUERY[..]].concat());
        assert_eq!(numbers(&ran.out), Vec::from_iter(0..25), "{format}");
        assert!(ran.ok && ran.errors.contains("first 25 of 1000 rows"), "{ran:?}");
    }
    let ran = run(&[&["-q", "--format", "csv", "--maxrows", "1000"], &QUERY[..]].concat());
    assert_eq!((ran.out.lines().count(), &*ran.errors), (1001, ""));
    let tall = "SELECT value || chr(10) || (value + 10) AS a FROM range(5)";
    assert_eq!(numbers(&run(&["-q", "--maxrows", "2", "-c", tall]).out), [0, 10, 1, 11]);
}

#[test]
fn an_export_is_larger_than_the_memory_limit() {
    let ran = run(&["-q", "--format", "csv", "-m", "200k", "-c", "SELECT * FROM range(100000)"]);
    assert_eq!((ran.ok, ran.out.lines().count()), (true, 100_001), "{}", ran.errors);
}

#[test]
fn an_export_that_fails_midway_fails_the_program() {
    let sql = "SELECT 1 / (500 - value) FROM range(1000)";
    let ran = run(&["-q", "--format", "csv", "-b", "10", "--maxrows", "5", "-c", sql]);
    assert!(!ran.ok && ran.errors.contains("Divide by zero"), "{ran:?}");
}

#[test]
fn rows_arrive_at_once_and_the_query_ends_when_the_reader_leaves() {
    let endless = "SELECT * FROM range(9000000000000000000)";
    let mut command = fastscan(&["-q", "--format", "csv", "-c", endless]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let third = BufReader::new(child.stdout.take().unwrap()).lines().nth(2);
    assert_eq!(third.unwrap().unwrap(), "1");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), vec![]));
}

#[test]
fn a_closed_output_ends_the_program_quietly() {
    let folder = tempfile::tempdir().unwrap();
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, "SELECT 1; COPY (SELECT 1) TO 'later.parquet';").unwrap();
    let mut cases = vec![
        vec!["-c", "SELECT 1"],
        vec!["-q", "-f", script.path().to_str().unwrap()],
        vec!["demo", "--files", "1", "--columns", "4"],
    ];
    cases.extend(FORMATS.map(|format| vec!["-q", "--format", format, "-c", "SELECT 1"]));
    let commands =
        ["\\?", "\\d", "\\h", "\\h select", "\\pset", "\\quiet", "\\object_store_profiling"];
    cases.extend(commands.map(|command| vec!["-q", "-c", command]));
    for args in cases {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = fastscan(&args);
        command.current_dir(&folder).env("TMPDIR", folder.path()).stdout(closed);
        let output = command.output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), &*errors), (Some(141), ""), "{args:?}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{args:?}");
    }
}

#[test]
fn a_closed_standard_error_changes_no_status() {
    let (_, closed) = std::io::pipe().unwrap();
    let output = fastscan(&["-q", "-c", "SELECT nothing"]).stderr(closed).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = fastscan(&["-q", "-c", "SELECT 1"]).stdout(full).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(errors.contains("cannot write to standard output: No space left"), "{errors}");
}
