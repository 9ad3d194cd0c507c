//! Registers an object store for each remote location that a statement names.
//!
//! The stores are those of datafusion-cli, with one difference. It asks Amazon for a bucket's
//! region even when another endpoint is set, so a bucket with an endpoint is left to the
//! [`endpoint`] module, and keeps that endpoint for the rest of the session.

mod endpoint;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::config::ConfigExtension;
use datafusion::prelude::SessionContext;
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_cli::object_storage::{
    AwsOptions, GcpOptions, get_cos_object_store_builder, get_gcs_object_store_builder,
    get_oss_object_store_builder, get_s3_object_store_builder,
};
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore};
use url::{Position, Url};

/// The `OPTIONS` of a statement.
type Options = HashMap<String, String>;

pub struct Buckets {
    /// Whether the AWS SDK may ask other hosts for the credentials of an endpoint.
    fetch_credentials: bool,
    /// The latest options of each bucket for which a statement has named an endpoint.
    with_endpoint: HashMap<Url, AwsOptions>,
    /// The options that each bucket's store was made with.
    connected: HashMap<Url, Options>,
}

impl Buckets {
    pub fn new(fetch_credentials: bool) -> Self {
        Self { fetch_credentials, with_endpoint: HashMap::new(), connected: HashMap::new() }
    }

    /// As [`Self::connect`], unless the bucket already has a store.
    pub async fn connect_if_new(
        &mut self,
        context: &SessionContext,
        location: &str,
        options: &Options,
    ) -> Result<()> {
        let stores = &context.runtime_env().object_store_registry;
        if bucket_of(location).is_some_and(|bucket| stores.get_store(&bucket).is_err()) {
            self.connect(context, location, options).await?;
        }
        Ok(())
    }

    /// Gives the bucket of `location` a store. It keeps the one that it has, and so what is cached
    /// of its files, unless `options` say how to reach it in another way. A local path needs none.
    pub async fn connect(
        &mut self,
        context: &SessionContext,
        location: &str,
        options: &Options,
    ) -> Result<()> {
        let Some(bucket) = bucket_of(location) else {
            return Ok(());
        };
        // Without this, DataFusion refuses a statement's `aws.` or `gcp.` options.
        context.register_table_options_extension_from_scheme(bucket.scheme());
        let mut reach = options.clone();
        reach.retain(|key, _| !key.starts_with("format.") && !key.starts_with("execution."));
        if self.connected.get(&bucket).is_some_and(|known| reach.is_empty() || *known == reach) {
            return Ok(());
        }
        let store: Arc<dyn ObjectStore> = match bucket.scheme() {
            "s3" | "oss" | "cos" => self.s3_compatible(&bucket, options).await?,
            "gs" | "gcs" => {
                let options = extension::<GcpOptions>(options)?;
                Arc::new(get_gcs_object_store_builder(&bucket, &options)?.build()?)
            }
            "http" | "https" => {
                let client = ClientOptions::new().with_allow_http(true);
                let origin = bucket.origin().ascii_serialization();
                Arc::new(HttpBuilder::new().with_url(origin).with_client_options(client).build()?)
            }
            _ => return exec_err!("{location} is not a local, s3, oss, cos, gs or http(s) URL"),
        };
        context.register_object_store(&bucket, store);
        self.connected.insert(bucket, reach);
        Ok(())
    }

    /// Asks Amazon for the region of one of its buckets, if a wrong region can have caused
    /// `error`. Returns whether the bucket has a new store.
    pub async fn correct_region(
        &self,
        context: &SessionContext,
        location: &str,
        options: &Options,
        error: &DataFusionError,
    ) -> bool {
        let is_from_s3 = matches!(error.find_root(), DataFusionError::ObjectStore(cause)
            if matches!(**cause, object_store::Error::Generic { store: "S3", .. }));
        let (Some(bucket), Ok(options)) = (bucket_of(location), extension(options)) else {
            return false;
        };
        let has_endpoint =
            self.with_endpoint.contains_key(&bucket) || endpoint::of(&options).is_some();
        if !is_from_s3 || bucket.scheme() != "s3" || has_endpoint {
            return false;
        }
        // If this fails too, the first error is the one that tells the user more.
        let builder = get_s3_object_store_builder(&bucket, &options, true).await;
        let Ok(Ok(store)) = builder.map(|builder| builder.build()) else {
            return false;
        };
        context.register_object_store(&bucket, Arc::new(store));
        true
    }

    async fn s3_compatible(
        &mut self,
        bucket: &Url,
        options: &Options,
    ) -> Result<Arc<dyn ObjectStore>> {
        let mut options = extension::<AwsOptions>(options)?;
        if let (None, Some(earlier)) = (&options.endpoint, self.with_endpoint.get(bucket)) {
            options = inherit(options, earlier.clone());
        }
        if options.endpoint.is_some() {
            self.with_endpoint.insert(bucket.clone(), options.clone());
        }
        let builder = match endpoint::of(&options) {
            Some(url) => endpoint::builder(bucket, &url, &options, self.fetch_credentials).await?,
            None if bucket.scheme() == "oss" => get_oss_object_store_builder(bucket, &options)?,
            None if bucket.scheme() == "cos" => get_cos_object_store_builder(bucket, &options)?,
            None => get_s3_object_store_builder(bucket, &options, false).await?,
        };
        Ok(Arc::new(builder.build()?))
    }
}

/// The scheme and authority of a remote location.
fn bucket_of(location: &str) -> Option<Url> {
    let url = Url::parse(location).ok()?;
    if url.scheme() == "file" || !url.has_host() {
        return None;
    }
    Url::parse(&url[..Position::BeforePath]).ok()
}

/// Those of a statement's options that belong to `T`.
fn extension<T: ConfigExtension + Default>(options: &Options) -> Result<T> {
    let mut extension = T::default();
    for (key, value) in options {
        if key.split_once('.').is_some_and(|(prefix, _)| prefix == T::PREFIX) {
            extension.set(key, value)?;
        }
    }
    Ok(extension)
}

/// Fills in what a statement left out from the bucket's earlier options.
fn inherit(given: AwsOptions, earlier: AwsOptions) -> AwsOptions {
    // The parts of one credential are never mixed with those of another.
    let has_keys = given.access_key_id.is_some() || given.secret_access_key.is_some();
    let signer = if has_keys { given.clone() } else { earlier.clone() };
    AwsOptions {
        endpoint: earlier.endpoint,
        region: given.region.or(earlier.region),
        allow_http: given.allow_http.or(earlier.allow_http),
        skip_signature: given.skip_signature.or(signer.skip_signature),
        ..signer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_url_with_a_host_has_a_bucket() {
        assert_eq!(bucket_of("s3://lake/a b/*.parquet").unwrap().as_str(), "s3://lake");
        assert_eq!(bucket_of("http://[::1]:80/a?b").unwrap().as_str(), "http://[::1]/");
        for local in ["t", "a:b", "/data/t/", "file:///data/t/", "file://host/t", r"C:\data"] {
            assert_eq!(bucket_of(local), None, "{local}");
        }
    }

    #[test]
    fn new_keys_keep_the_endpoint_but_not_the_old_token() {
        let options = |pairs: &[(&str, &str)]| {
            let named = pairs.iter().map(|(key, value)| (format!("aws.{key}"), value.to_string()));
            extension::<AwsOptions>(&named.collect()).unwrap()
        };
        let earlier = options(&[("endpoint", "e"), ("access_key_id", "1"), ("session_token", "t")]);
        let same = inherit(options(&[]), earlier.clone());
        assert_eq!(format!("{same:?}"), format!("{earlier:?}"));
        let new = inherit(options(&[("access_key_id", "2")]), earlier);
        let expected = options(&[("endpoint", "e"), ("access_key_id", "2")]);
        assert_eq!(format!("{new:?}"), format!("{expected:?}"));
    }
}
