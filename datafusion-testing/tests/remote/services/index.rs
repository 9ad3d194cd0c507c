//! The index between processes.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Printed, Process, cli, create, data};
use crate::index::{parts, setting};
use crate::support::Folder;

const QUERY: &str = "SELECT count(*), sum(id) FROM t WHERE id BETWEEN 70000 AND 70999";
const ROW: &str = "1000,70499500";

fn with_index(index: &Path, statement: &str) -> Command {
    cli(&[&setting(index), &create(&data("small/many").display().to_string()), statement])
}

/// Checks that the index gives the right rows without a warning, and that it then serves.
fn expect_sound(index: &Path) {
    Printed::by(&mut with_index(index, QUERY)).expect(ROW);
    let analysis = Printed::by(&mut with_index(index, &format!("EXPLAIN ANALYZE {QUERY}")));
    assert!(analysis.out.contains("statistics_files_loaded=0,"), "{}", analysis.out);
}

#[test]
#[ignore = "run by ci/integration.sh"]
fn a_process_that_dies_in_the_middle_of_a_write_harms_nothing() {
    // A limit on file size ends a process, by SIGXFSZ, within the first write that exceeds it.
    // In blocks of 512 bytes, these stop the schemas, the files and the column in turn.
    for (blocks, finished) in [(4, 0), (21, 1), (32, 2)] {
        let index = Folder::new();
        let writer = with_index(index.path(), QUERY);
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("ulimit -c 0; ulimit -f {blocks}; exec \"$@\""), "sh"]);
        let killed = limited.arg(writer.get_program()).args(writer.get_args()).output().unwrap();
        assert_eq!(killed.status.code(), None);
        let (drafts, whole): (Vec<_>, Vec<_>) = (parts(index.path()).into_iter())
            .partition(|(path, _)| path.extension().unwrap() == "fastscan-draft");
        assert_eq!((drafts.len(), drafts[0].1.len(), whole.len()), (1, 512 * blocks, finished));
        expect_sound(index.path());
    }
}

#[test]
#[ignore = "run by ci/integration.sh"]
fn processes_fill_one_index_at_once() {
    let index = Folder::new();
    let start = |_| {
        let mut command = with_index(index.path(), QUERY);
        Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    for mut process in [(); 4].map(start) {
        let out = std::io::read_to_string(process.0.stdout.take().unwrap()).unwrap();
        let errors = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
        Printed { succeeded: process.0.wait().unwrap().success(), out, errors }.expect(ROW);
    }
    assert_eq!(parts(index.path()).len(), 3);
    expect_sound(index.path());
}

#[test]
#[ignore = "run by ci/integration.sh"]
fn a_damaged_newer_or_unwritable_index_gives_a_warning_and_the_rows() {
    let expect_warning = |index: &Path, warning: &str| {
        let printed = Printed::by(&mut with_index(index, QUERY));
        assert!(printed.succeeded && printed.out.contains(ROW), "{}", printed.errors);
        assert_eq!(printed.errors.matches(warning).count(), 1, "{}", printed.errors);
    };
    let index = Folder::new();
    expect_sound(index.path());
    let (path, bytes) = parts(index.path()).pop_first().unwrap();
    for (position, fault) in [(100, "is damaged"), (8, "is of the newer format version")] {
        let mut changed = bytes.clone();
        changed[position] ^= 2;
        fs::write(&path, changed).unwrap();
        expect_warning(index.path(), &format!("{} {fault}", path.display()));
    }
    expect_warning(&path.join("index"), "cannot be written");
}
