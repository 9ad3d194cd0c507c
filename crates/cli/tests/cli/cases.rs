//! Small tables from pyarrow, DuckDB and Polars on which a careless optimisation returns wrong
//! rows. `FASTSCAN_PYTHON` names a Python that has those three.

use std::path::Path;
use std::process::Command;

fn script(name: &str, folder: &Path, args: &[&str]) -> (bool, String) {
    let python = std::env::var("FASTSCAN_PYTHON").unwrap_or_else(|_| "python3".into());
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../ci/cases").join(name);
    let output = Command::new(python).arg(script).arg(folder).args(args).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    (output.status.success(), String::from_utf8_lossy(&printed).into_owned())
}

#[test]
fn all_hard_cases_pass_and_stock_fails_some() {
    let folder = tempfile::tempdir().unwrap();
    let (written, printed) = script("make_cases.py", folder.path(), &[]);
    assert!(written, "{printed}\nci/test.sh installs the packages that this needs");
    let program = format!("'{}'", env!("CARGO_BIN_EXE_fastscan").replace('\'', r"'\''"));

    let (_, printed) = script("check.py", folder.path(), &["--cli", &program]);
    assert_eq!(printed.trim(), "65 passed, 0 failed");
    let (passed, printed) =
        script("check.py", folder.path(), &["--cli", &format!("{program} --stock")]);
    assert!(!passed && printed.contains("FAIL required_leaf_is_null"), "{printed}");
}
