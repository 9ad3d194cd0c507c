//! A REST catalog that is safe to purge through.
//!
//! iceberg-catalog-rest 0.11 puts names into URLs as they are, so that dropping `a#b` drops `a`.
//! It also discards the `storage-credentials` that come with a table. This wrapper escapes the
//! names, and loads tables itself.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use iceberg::io::{FileIOBuilder, StorageFactory};
use iceberg::table::Table;
use iceberg::{
    Catalog, CatalogBuilder, Error, ErrorKind, Namespace, NamespaceIdent, Result, Runtime,
    TableCommit, TableCreation, TableIdent,
};
use iceberg_catalog_rest::{LoadTableResult, RestCatalog, RestCatalogBuilder};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, StatusCode};

use super::rest_session::{Session, SessionRecorder};
use crate::credentials::{Properties, STORAGE_CREDENTIALS};
use crate::metadata::adapt::adapt;
use crate::stores::Stores;

/// All but RFC 3986's unreserved characters. Java servers read a bare `+` as a space.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// How long the catalog may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Rest {
    inner: RestCatalog,
    client: Client,
    session: Arc<OnceLock<Session>>,
    user_properties: Properties,
    storage: Arc<dyn StorageFactory>,
}

impl Rest {
    pub async fn open(
        uri: &str,
        name: &str,
        mut properties: Properties,
        stores: &Stores,
    ) -> Result<Self> {
        properties.insert("uri".into(), uri.trim_end_matches('/').into());
        let client = Client::builder().connect_timeout(PATIENCE).read_timeout(PATIENCE);
        let (client, recorder) = (client.build()?, SessionRecorder::new(&properties)?);
        let (session, storage) = (Arc::clone(&recorder.session), stores.storage_factory());
        let inner = RestCatalogBuilder::default()
            .with_client(client.clone())
            .with_auth_manager(recorder)
            .with_storage_factory(Arc::clone(&storage))
            .load(name, properties.clone())
            .await?;
        Ok(Self { inner, client, session, user_properties: properties, storage })
    }

    async fn session(&self, namespace: &NamespaceIdent) -> Result<&Session> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        // Any request makes the client start its session, even one that is then refused.
        let refusal = self.namespace_exists(namespace).await.err();
        let no_session = || Error::new(ErrorKind::Unexpected, "the catalog started no session");
        self.session.get().ok_or_else(|| refusal.unwrap_or_else(no_session))
    }

    async fn fetch(&self, session: &Session, table: &TableIdent) -> Result<LoadTableResult> {
        let TableIdent { namespace, name } = escape_table(table)?;
        let path = format!("namespaces/{}/tables/{name}", namespace.join("%1F"));
        let get = async |headers| {
            let response = session.get(&self.client, &path, headers).await;
            response.map_err(|error| error.with_retryable(true))
        };
        let mut vend = HeaderMap::new();
        vend.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        let mut response = get(vend.clone()).await?;
        if matches!(response.status().as_u16(), 401 | 419) && session.renew_token().await? {
            response = get(vend).await?;
        }
        // A catalog that cannot vend credentials, or not to this user, may still show the table.
        if matches!(response.status().as_u16(), 400 | 403 | 422) {
            response = get(HeaderMap::new()).await?;
        }
        let status = response.status();
        let body = response.bytes().await.map_err(|e| Error::from(e).with_retryable(true))?;
        if status == StatusCode::OK {
            let mut answer: serde_json::Value = serde_json::from_slice(&body)?;
            if let Some(Err(cause)) = answer.get_mut("metadata").map(adapt) {
                return Err(Error::new(ErrorKind::FeatureUnsupported, cause.to_string()));
            }
            return Ok(serde_json::from_value(answer)?);
        }
        let kind = match status {
            StatusCode::NOT_FOUND => ErrorKind::TableNotFound,
            _ => ErrorKind::Unexpected,
        };
        let message = format!("the catalog answered {status}: {}", String::from_utf8_lossy(&body));
        // None of these can mean that the table's metadata file is gone.
        let may_pass = matches!(status.as_u16(), 401 | 403 | 408 | 419 | 429 | 502..=504);
        Err(Error::new(kind, message).with_retryable(may_pass))
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn load_table(&self, table: &TableIdent) -> Result<Table> {
        let session = self.session(table.namespace()).await?;
        let loaded = self.fetch(session, table).await?;
        let mut properties = session.properties.clone();
        properties.extend(loaded.config.into_iter().chain(self.user_properties.clone()));
        if let Some(credentials) = &loaded.storage_credentials {
            properties.insert(STORAGE_CREDENTIALS.into(), serde_json::to_string(credentials)?);
        }
        let mut builder = Table::builder()
            .identifier(table.clone())
            .metadata(loaded.metadata)
            .file_io(FileIOBuilder::new(Arc::clone(&self.storage)).with_props(properties).build())
            .runtime(Runtime::try_current()?);
        if let Some(location) = loaded.metadata_location {
            builder = builder.metadata_location(location);
        }
        builder.build()
    }

    // The client escapes a parent, which goes in the query.
    async fn list_namespaces(&self, of: Option<&NamespaceIdent>) -> Result<Vec<NamespaceIdent>> {
        match (self.inner.list_namespaces(of).await, self.session.get()) {
            // A listing starts here, and the client does not say why it was refused.
            (Err(_), Some(session)) if of.is_none() && session.renew_token().await? => {
                self.inner.list_namespaces(of).await
            }
            (listed, _) => listed,
        }
    }

    async fn get_namespace(&self, name: &NamespaceIdent) -> Result<Namespace> {
        self.inner.get_namespace(&escape_namespace(name)?).await
    }

    async fn namespace_exists(&self, name: &NamespaceIdent) -> Result<bool> {
        self.inner.namespace_exists(&escape_namespace(name)?).await
    }

    async fn list_tables(&self, of: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        self.inner.list_tables(&escape_namespace(of)?).await
    }

    async fn table_exists(&self, table: &TableIdent) -> Result<bool> {
        self.inner.table_exists(&escape_table(table)?).await
    }

    // These names go in the body.
    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.inner.rename_table(from, to).await
    }

    async fn drop_table(&self, table: &TableIdent) -> Result<()> {
        self.inner.drop_table(&escape_table(table)?).await
    }

    async fn purge_table(&self, table: &TableIdent) -> Result<()> {
        self.inner.purge_table(&escape_table(table)?).await
    }

    async fn create_namespace(&self, name: &NamespaceIdent, with: Properties) -> Result<Namespace> {
        self.inner.create_namespace(name, with).await
    }

    async fn update_namespace(&self, name: &NamespaceIdent, with: Properties) -> Result<()> {
        self.inner.update_namespace(&escape_namespace(name)?, with).await
    }

    async fn drop_namespace(&self, name: &NamespaceIdent) -> Result<()> {
        self.inner.drop_namespace(&escape_namespace(name)?).await
    }

    async fn create_table(&self, _: &NamespaceIdent, _: TableCreation) -> Result<Table> {
        Err(cannot_write())
    }

    async fn register_table(&self, _: &TableIdent, _: String) -> Result<Table> {
        Err(cannot_write())
    }

    async fn update_table(&self, _: TableCommit) -> Result<Table> {
        Err(cannot_write())
    }
}

fn cannot_write() -> Error {
    Error::new(ErrorKind::FeatureUnsupported, "a CatalogConnection cannot write to tables")
}

fn escape(name: &str) -> Result<String> {
    // URL parsers take these for steps in the path, however they are escaped.
    if matches!(name, "" | "." | "..") {
        let reason = format!("the name {name:?} cannot be put in a URL");
        return Err(Error::new(ErrorKind::DataInvalid, reason));
    }
    Ok(utf8_percent_encode(name, ESCAPED).to_string())
}

fn escape_namespace(namespace: &NamespaceIdent) -> Result<NamespaceIdent> {
    NamespaceIdent::from_vec(namespace.iter().map(|level| escape(level)).collect::<Result<_>>()?)
}

fn escape_table(table: &TableIdent) -> Result<TableIdent> {
    Ok(TableIdent::new(escape_namespace(table.namespace())?, escape(table.name())?))
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(escape("a b/c%41?d#e+é\t._~").unwrap(), "a%20b%2Fc%2541%3Fd%23e%2B%C3%A9%09._~");
        assert!(escape("..").is_err());
    }
}
