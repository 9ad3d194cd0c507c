//! The Iceberg catalog that the command line names, and the stores that its tables can be in.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion_fastscan_iceberg::{CatalogConnection, Error, Stores};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{ObjectStore, StaticCredentialProvider};
use url::Url;

use crate::console::Failure;

const MAX_CLIENTS: usize = 64;

type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, clap::Args)]
pub struct CatalogArgs {
    /// An Iceberg catalog: SQLite (`sqlite:///path/catalog.db`) or REST (`https://host`)
    #[arg(long, value_name = "URI")]
    catalog_uri: Option<String>,

    /// The catalog's name, which a SQLite file with several needs. Queries call it this, or `lake`
    #[arg(long, value_name = "NAME", requires = "catalog_uri")]
    pub catalog_name: Option<String>,

    /// A catalog property, such as warehouse, token, s3.endpoint or s3.region; may be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = parse_property, requires = "catalog_uri")]
    properties: Vec<(String, String)>,

    /// With an S3 endpoint set, let the AWS SDK ask other hosts for credentials: STS, SSO, or
    /// the metadata service of a container or an instance
    #[arg(long)]
    pub fetch_credentials: bool,
}

impl CatalogArgs {
    /// The catalog, if one is named.
    pub async fn open(&self) -> Result<Option<CatalogConnection>> {
        let Some(uri) = &self.catalog_uri else { return Ok(None) };
        let (properties, stores) =
            (self.properties.iter().cloned().collect(), local_and_s3(self.fetch_credentials));
        match CatalogConnection::open(uri, self.catalog_name.as_deref(), properties, stores).await {
            Err(error @ Error::CatalogName { .. }) => {
                Err(format!("{error}\nPass one as --catalog-name.").into())
            }
            opened => Ok(Some(opened?)),
        }
    }
}

fn parse_property(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn local_and_s3(fetch_credentials: bool) -> Stores {
    // The catalog asks again for every table that it loads, and a client is slow to build.
    let clients = Mutex::new(HashMap::<_, Arc<dyn ObjectStore>>::new());
    Stores::from_fn(move |url, properties| match url.scheme() {
        "s3" => {
            let key = (url.clone(), BTreeMap::from_iter(properties.clone()));
            let mut clients = clients.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(client) = clients.get(&key) {
                return Ok(Arc::clone(client));
            }
            let client = s3(url, properties, fetch_credentials)?;
            // Vended credentials differ each time.
            if clients.len() >= MAX_CLIENTS {
                clients.clear();
            }
            clients.insert(key, Arc::clone(&client));
            Ok(client)
        }
        _ => Err("only local files and s3:// are supported".into()),
    })
    .with_local_files()
}

/// Catalog properties take precedence over `AWS_*` environment variables.
fn s3(
    bucket: &Url,
    properties: &HashMap<String, String>,
    fetch_credentials: bool,
) -> Result<Arc<dyn ObjectStore>> {
    let property = |name: &str| {
        let in_group = |group| properties.get(&format!("{group}.{name}")).cloned();
        in_group("s3").or_else(|| in_group("client"))
    };
    let mut builder = AmazonS3Builder::from_env().with_url(bucket.as_str());
    if let Some(endpoint) = property("endpoint") {
        builder = builder
            .with_allow_http(endpoint.starts_with("http://"))
            .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some(region) = property("region") {
        builder = builder.with_region(region);
    }
    match (property("access-key-id"), property("secret-access-key")) {
        // As one credential, so that a session token from the environment is not mixed in.
        (Some(key_id), Some(secret_key)) => {
            let credential = AwsCredential { key_id, secret_key, token: property("session-token") };
            builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
        }
        (None, None) => {
            let is_set =
                |key| builder.get_config_value(&key).is_some_and(|value| !value.is_empty());
            let has_endpoint =
                is_set(AmazonS3ConfigKey::S3Endpoint) || is_set(AmazonS3ConfigKey::Endpoint);
            // The client would ask STS or a metadata service, which are not that endpoint.
            if has_endpoint && !is_set(AmazonS3ConfigKey::AccessKeyId) && !fetch_credentials {
                builder = builder.with_skip_signature(true);
            }
        }
        _ => return Err("set both s3.access-key-id and s3.secret-access-key, or neither".into()),
    }
    Ok(Arc::new(builder.build()?))
}
