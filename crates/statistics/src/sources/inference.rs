//! Whether a table's types came from its files, so that no value may be rounded to fit them.

use std::sync::{Arc, OnceLock};

use datafusion::catalog::Session;
use datafusion_fastscan_footer::internal::files::FileId;

#[derive(Debug, Clone, Default)]
pub(crate) enum TypesFrom {
    #[default]
    User,
    Files,
    /// `register_parquet` does not record whether it was given a schema. If it was not, its
    /// inference has left footers in DataFusion's cache, which our own scans never fill.
    Unrecorded(Arc<OnceLock<bool>>),
}

impl TypesFrom {
    /// Whether the types were inferred. The first call settles it for good.
    pub fn are_inferred(&self, session: &dyn Session, files: &[Arc<FileId>]) -> bool {
        match self {
            Self::User => false,
            Self::Files => true,
            Self::Unrecorded(settled) => *settled.get_or_init(|| {
                let footers = session.runtime_env().cache_manager.get_file_metadata_cache();
                files.iter().any(|file| footers.contains_key(&file.meta().location))
            }),
        }
    }
}
