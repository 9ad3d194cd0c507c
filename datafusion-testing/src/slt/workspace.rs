//! A scratch copy of DataFusion's `.slt` files, laid out as in its repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::Result;

const PACKAGE: &str = "datafusion-sqllogictest";
/// The folder, under the root, for the files that stand in for in-memory tables.
pub const TABLES: &str = ".tables";

/// The source folder of the package that ships the files.
pub fn find_package() -> Result<PathBuf> {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let output = Command::new(cargo)
        .args(["metadata", "--format-version=1", "--filter-platform=host-tuple"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .map_err(|error| format!("cannot run cargo metadata: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("cargo metadata failed: {stderr}").into());
    }
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == PACKAGE);
    let folder = package.and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    Ok(folder.ok_or(format!("cargo metadata does not list {PACKAGE}"))?.to_owned())
}

/// `path` if it is a file, or else the `.slt` files below it, in order.
pub fn slt_files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.to_owned()]);
    }
    if !path.exists() {
        return Err(format!("{} does not exist", path.display()).into());
    }
    let mut files = datafusion_sqllogictest::read_dir_recursive(path)?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    files.sort();
    Ok(files)
}

/// One worker's copy, removed when dropped.
pub struct Workspace {
    pub root: PathBuf,
    _folder: TempDir,
}

impl Workspace {
    pub fn new(package: &Path, testdata: Option<&Path>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let workspace = Self { root: folder.path().canonicalize()?, _folder: folder };
        if let Some(testdata) = testdata {
            copy_folder(testdata, &workspace.root)?;
        }
        for part in ["test_files", "data"] {
            copy_folder(&package.join(part), &workspace.directory().join(part))?;
        }
        Ok(workspace)
    }

    /// The folder that the files' relative paths start from.
    pub fn directory(&self) -> PathBuf {
        self.root.join("datafusion/sqllogictest")
    }

    pub fn test_files(&self) -> PathBuf {
        self.directory().join("test_files")
    }

    /// Removes what earlier runs wrote, and makes the scratch folder of the file `name`.
    pub fn reset(&self, name: &Path) -> Result<()> {
        let scratch = self.test_files().join("scratch");
        for written in [&scratch, &self.root.join(TABLES)].into_iter().filter(|path| path.exists())
        {
            fs::remove_dir_all(written)?;
        }
        Ok(fs::create_dir_all(scratch.join(name.file_stem().unwrap_or_default()))?)
    }
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).map_err(|error| format!("{}: {error}", from.display()))? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_name().to_string_lossy().starts_with("scratch") {
            continue;
        } else if source.is_dir() {
            copy_folder(&source, &target)?;
        } else {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
