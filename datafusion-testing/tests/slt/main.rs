//! Runs our `.slt` files, and checks that the runner fails when it should.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

/// Runs the `slt` binary, and checks its exit code. Returns all that it printed.
fn slt(folder: &Path, arguments: &[&str], code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slt"));
    command.args(arguments).current_dir(folder).env_remove("FASTSCAN_TESTDATA");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

const RIGHT: &str = "query I\nSELECT 1 + 1\n----\n2\n";
const WRONG: &str = "query I\nSELECT 1 + 1\n----\n3\n";

#[test]
fn our_files_pass() {
    let output = slt(Path::new("."), &["run"], 0);
    assert!(output.ends_with(" passed, 0 failed, 0 skipped\n"), "{output}");
}

#[test]
fn a_wrong_result_fails_and_a_filter_leaves_it_out() {
    let folder = folder_with(&[("right.slt", RIGHT), ("wrong.slt", WRONG)]);
    let output = slt(folder.path(), &["run", "."], 1);
    assert!(output.contains("wrong.slt:1\nquery result mismatch"), "{output}");
    assert!(output.ends_with("\n1 passed, 1 failed, 0 skipped\n"), "{output}");
    let output = slt(folder.path(), &["run", ".", "--filter", "right"], 0);
    assert!(output.ends_with("\n1 passed, 0 failed, 0 skipped\n"), "{output}");
    assert!(slt(folder.path(), &["run", ".", "--filter", "absent"], 2).contains("no .slt file"));
}

#[test]
fn complete_fills_in_results() {
    let folder = folder_with(&[("new.slt", "query\nSELECT 1 + 1\n")]);
    slt(folder.path(), &["run", "new.slt", "--complete"], 0);
    assert_eq!(fs::read_to_string(folder.path().join("new.slt")).unwrap(), RIGHT);
}

#[test]
fn a_file_finds_data_beside_it() {
    let script = "control substitution on\n\nquery I\nSELECT n FROM '${SLT_DIR}/a.csv'\n----\n7\n";
    let folder = folder_with(&[("beside.slt", script), ("a.csv", "n\n7\n")]);
    assert!(slt(folder.path(), &["run", "."], 0).ends_with("\n1 passed, 0 failed, 0 skipped\n"));
}

#[test]
fn relative_paths_start_from_the_chosen_directory() {
    let script = "query I\nSELECT n FROM 'a.csv'\n----\n7\n";
    let folder = folder_with(&[("relative.slt", script), ("a.csv", "n\n7\n")]);
    slt(folder.path(), &["run", ".", "--directory", "."], 0);
    slt(folder.path(), &["run", "."], 1);
    assert!(
        slt(folder.path(), &["run", ".", "-C", "absent"], 2).contains("absent is not a folder")
    );
}

#[test]
fn windows_line_endings_are_read() {
    let folder = folder_with(&[("crlf.slt", &format!("{RIGHT}\n{WRONG}").replace('\n', "\r\n"))]);
    assert!(slt(folder.path(), &["run", "."], 1).ends_with("\n1 passed, 1 failed, 0 skipped\n"));
}

#[test]
fn a_file_that_would_be_misread_is_refused_and_left_alone() {
    let cases = [
        (format!("\u{feff}{RIGHT}").into_bytes(), "a.slt starts with a byte-order mark"),
        (b"# a\n# caf\xe9\n".to_vec(), "a.slt:2 is not UTF-8"),
        (format!("{RIGHT} \n# next\n{RIGHT}").into_bytes(), "a.slt:5 holds only spaces"),
        (
            format!("# old\n{RIGHT}").replace('\n', "\r").into_bytes(),
            "a.slt ends its lines with CR",
        ),
        (RIGHT.replace("----", "---- ").into_bytes(), "a.slt:3 has spaces after ----"),
        (b"# nothing yet\n".to_vec(), "no .slt file with records"),
        (b"select 1\n".to_vec(), "a.slt:1: invalid line"),
    ];
    for (bytes, message) in cases {
        let folder = folder_with(&[]);
        fs::write(folder.path().join("a.slt"), &bytes).unwrap();
        let output = slt(folder.path(), &["run", "a.slt", "--complete"], 2);
        assert!(output.contains(message), "{output}");
        assert_eq!(fs::read(folder.path().join("a.slt")).unwrap(), bytes);
    }
}

#[test]
fn a_hang_fails_and_names_its_file() {
    let endless = "query I\nSELECT sum(value % 7) FROM range(1000000000000000)\n----\n0\n";
    let folder = folder_with(&[("hang.slt", endless)]);
    let output = slt(folder.path(), &["run", ".", "--timeout=1"], 1);
    assert!(output.contains("hang.slt") && output.contains("hung for 1 s"), "{output}");
}

#[test]
fn a_crash_fails_and_names_its_record() {
    let script = format!("{RIGHT}\nsystem ok\nkill -9 $PPID\n\n{RIGHT}");
    let folder = folder_with(&[("crash.slt", &script)]);
    let output = slt(folder.path(), &["run", "."], 1);
    assert!(output.contains("crash.slt:6\nthe file's process ended"), "{output}");
}

#[test]
fn from_parquet_serves_the_present_rows_through_our_scan() {
    let script = "statement ok\nCREATE TABLE t AS SELECT value AS n FROM range(6)\n\n\
        query I\nSELECT n FROM t WHERE n > 4\n----\n5\n\n\
        statement ok\nUPDATE t SET n = n + 1\n\n\
        query I\nSELECT n FROM t WHERE n > 4\n----\n5\n6\n\n\
        query T\nSELECT value FROM last_scan('row_groups_pruned_statistics')\n----\n1 of 2 pruned\n";
    let folder = folder_with(&[("table.slt", script)]);
    slt(folder.path(), &["run", ".", "--from-parquet"], 0);
    assert!(slt(folder.path(), &["run", "."], 1).ends_with("\n4 passed, 1 failed, 0 skipped\n"));
}

#[test]
fn an_exception_that_passes_or_names_no_record_fails_the_run() {
    let run = |entry: &str, code| {
        let folder = folder_with(&[("list", entry)]);
        let arguments = ["upstream", "--filter=nvl2.slt", "--pass=all", "--exceptions=list"];
        slt(folder.path(), &arguments, code)
    };
    assert!(run("nvl2.slt:51 footer a reason", 1).contains("It passes now"));
    assert!(run("nvl2.slt:1 footer a reason", 2).contains("no record starts at nvl2.slt:1"));
    assert!(run("nvl2.slt:51 footer", 2).contains("needs a place, conditions and a reason"));
    run("nvl2.slt:51 from-parquet a reason that holds in another pass", 0);
}

#[test]
fn records_whose_data_is_missing_are_skipped() {
    let output = slt(Path::new("."), &["upstream", "--filter=avro.slt", "--pass=all"], 0);
    assert!(output.contains("\n0 passed, 0 failed, "), "{output}");
    assert!(!output.ends_with(" 0 skipped\n"), "{output}");
}
