//! The stores that a purge can reach: local files and S3.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion_fastscan_iceberg::Stores;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{ObjectStore, StaticCredentialProvider};
use url::Url;

use super::Result;

pub fn local_and_s3() -> Stores {
    // The catalog asks again for every table that it loads, and a client is slow to build.
    let clients = Mutex::new(HashMap::<_, Arc<dyn ObjectStore>>::new());
    Stores::from_fn(move |url, properties| match url.scheme() {
        "s3" => {
            let key = (url.clone(), BTreeMap::from_iter(properties.clone()));
            let mut clients = clients.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(client) = clients.get(&key) {
                return Ok(Arc::clone(client));
            }
            let client = s3(url, properties)?;
            clients.insert(key, Arc::clone(&client));
            Ok(client)
        }
        _ => Err("only local files and s3:// are supported".into()),
    })
    .with_local_files()
}

/// Catalog properties take precedence over `AWS_*` environment variables.
fn s3(bucket: &Url, properties: &HashMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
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
        (None, None) => {}
        _ => return Err("set both s3.access-key-id and s3.secret-access-key, or neither".into()),
    }
    Ok(Arc::new(builder.build()?))
}
