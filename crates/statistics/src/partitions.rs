//! Hive partition values, parsed and filtered once for each folder rather than for each file.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator};
use datafusion_fastscan_common::pruning::value_type;
use object_store::path::Path;

use crate::snapshot::Snapshot;

/// The folder name that stands for NULL.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug)]
pub(crate) struct Partitions {
    columns: Fields,
    /// The values of each folder that fits the partition columns.
    folders: Vec<Vec<ScalarValue>>,
    /// Each file's folder. Files in other folders are not part of the table.
    folder_of: Vec<Option<u32>>,
}

impl Partitions {
    /// The values of `columns` for the files of `snapshot`.
    pub fn of(snapshot: &Snapshot, columns: &Fields) -> Result<Arc<Self>> {
        if let Some(known) =
            snapshot.partitions.lock().as_ref().filter(|known| known.columns == *columns)
        {
            return Ok(Arc::clone(known));
        }
        let (mut folders, mut folder_of) = (Vec::new(), Vec::with_capacity(snapshot.files.len()));
        let same_folder =
            |a: &Path, b: &Path| columns.is_empty() || folder_name(a) == folder_name(b);
        for files in
            snapshot.files.chunk_by(|a, b| same_folder(&a.meta().location, &b.meta().location))
        {
            let values = parse(snapshot, &files[0].meta().location, columns)?;
            folder_of.extend(std::iter::repeat_n(
                values.is_some().then_some(folders.len() as u32),
                files.len(),
            ));
            folders.extend(values);
        }
        let partitions = Arc::new(Self { columns: columns.clone(), folders, folder_of });
        *snapshot.partitions.lock() = Some(Arc::clone(&partitions));
        Ok(partitions)
    }

    pub fn values(&self, file: u32) -> &[ScalarValue] {
        self.folder_of[file as usize].map_or(&[], |folder| &self.folders[folder as usize])
    }

    /// The number of files whose folders do not spell out the partition columns.
    pub fn strays(&self) -> usize {
        self.folder_of.iter().filter(|folder| folder.is_none()).count()
    }

    /// The files whose values pass `filters`.
    pub fn select(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<u32>> {
        let passes = match conjunction(filters.iter().cloned()).filter(|_| !self.folders.is_empty())
        {
            Some(filter) => self.evaluate(session, filter)?,
            None => vec![true; self.folders.len()],
        };
        let files = (0..).zip(&self.folder_of);
        Ok(files
            .filter(|(_, folder)| folder.is_some_and(|f| passes[f as usize]))
            .map(|(file, _)| file)
            .collect())
    }

    fn evaluate(&self, session: &dyn Session, filter: Expr) -> Result<Vec<bool>> {
        let schema = Arc::new(Schema::new(self.columns.clone()));
        let filter =
            session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema))?)?;
        let mut passes = Vec::with_capacity(self.folders.len());
        // Few enough rows for the narrowest dictionary key.
        for folders in self.folders.chunks(127) {
            let column = |position: usize| {
                ScalarValue::iter_to_array(folders.iter().map(|values| values[position].clone()))
            };
            let columns = (0..self.columns.len()).map(column).collect::<Result<_>>()?;
            let result = filter.evaluate(&RecordBatch::try_new(Arc::clone(&schema), columns)?)?;
            let result = cast(&result.into_array(folders.len())?, &DataType::Boolean)?;
            let result = as_boolean_array(&result)?;
            passes.extend((0..folders.len()).map(|at| result.is_valid(at) && result.value(at)));
        }
        Ok(passes)
    }
}

fn folder_name(file: &Path) -> &str {
    file.as_ref().rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn parse(snapshot: &Snapshot, file: &Path, columns: &Fields) -> Result<Option<Vec<ScalarValue>>> {
    if columns.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let names = || columns.iter().map(|column| column.name().as_str());
    let texts = snapshot.key.urls.iter().find_map(|url| {
        parse_partitions_for_path(url, file, names()).filter(|texts| texts.len() == columns.len())
    });
    let Some(texts) = texts else {
        return Ok(None);
    };
    let values = texts.into_iter().zip(columns).map(|(text, column)| match text.as_ref() {
        HIVE_NULL => ScalarValue::try_new_null(column.data_type()),
        text => {
            ScalarValue::try_from_string(text.to_owned(), column.data_type()).map_err(|cause| {
                cause.context(format!("Reading partition column {} of {file}", column.name()))
            })
        }
    });
    values.collect::<Result<_>>().map(Some)
}

/// The one folder that equalities in `filters` confine the table to, as deep as they go.
///
/// Only plain text has a single spelling: the number 1 may be in `month=01`.
pub(crate) fn confined_to(columns: &Fields, filters: &[Expr]) -> Option<Path> {
    let folder = |column: &Arc<datafusion::arrow::datatypes::Field>| {
        let text = filters.iter().find_map(|filter| {
            let Expr::BinaryExpr(binary) = filter else { return None };
            let named =
                binary.left.try_as_col()?.name == *column.name() && binary.op == Operator::Eq;
            binary.right.as_literal().filter(|_| named)?.try_as_str()?
        })?;
        let plain =
            |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        let unique =
            value_type(column.data_type()).is_string() && plain(text) && plain(column.name());
        unique.then(|| format!("{}={text}", column.name()))
    };
    let folders: Vec<_> = columns.iter().map_while(folder).collect();
    (!folders.is_empty()).then(|| Path::from_iter(folders))
}
