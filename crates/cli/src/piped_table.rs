//! Serves piped data to `CREATE EXTERNAL TABLE … LOCATION '/dev/stdin'`, as datafusion-cli does.
//!
//! A pipe can be read only once and in order, so it is copied into a store in memory.

use std::io::{self, IsTerminal, Read};
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use datafusion_cli::object_storage::StdinCarriesCommands;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;

/// Reads standard input if no table has yet, and returns the URL of the copy.
pub async fn location(context: &SessionContext, file_type: &str) -> Result<String> {
    // The extension lets the table find the object, and records the format that it was read as.
    let name = Path::from(format!("stdin.{}", file_type.to_lowercase()));
    let url = ObjectStoreUrl::parse("stdin://")?;
    if let Ok(store) = context.runtime_env().object_store(&url) {
        if store.head(&name).await.is_err() {
            return exec_err!(
                "Standard input was already read, in a format other than {file_type}"
            );
        }
    } else {
        let carries_sql = context.copied_config().get_extension::<StdinCarriesCommands>().is_some();
        if carries_sql || io::stdin().is_terminal() {
            return exec_err!(
                "To read a table from standard input, pipe the data in and give the SQL with -c or -f"
            );
        }
        let (store, mut bytes) = (InMemory::new(), Vec::new());
        io::stdin().read_to_end(&mut bytes)?;
        store.put(&name, bytes.into()).await?;
        context.register_object_store(url.as_ref(), Arc::new(store));
    }
    Ok(format!("stdin:///{name}"))
}
