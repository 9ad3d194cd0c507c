//! An S3 client that contacts only the endpoint that the user set.
//!
//! Left to themselves, the libraries ask other hosts for whatever they were not given: Amazon for
//! the bucket's region, and STS, SSO or a metadata service for the region and the credentials.
//! So both are settled here, from the statement, the environment and the AWS profile's files.

use std::sync::Arc;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion_cli::object_storage::{AwsOptions, get_s3_object_store_builder};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::{ClientConfigKey, StaticCredentialProvider};
use url::Url;

/// What S3-compatible servers take as their region unless they are set up otherwise.
const DEFAULT_REGION: &str = "us-east-1";

/// The endpoint that the statement or the environment sets.
pub fn of(options: &AwsOptions) -> Option<String> {
    let environment = AmazonS3Builder::from_env();
    let from_environment = |key| environment.get_config_value(key).filter(|url| !url.is_empty());
    let given = options.endpoint.clone();
    given.or_else(|| [Key::S3Endpoint, Key::Endpoint].iter().find_map(from_environment))
}

/// What the AWS profile's files hold, without following a role, an SSO session or a process.
#[derive(Default)]
struct Profile {
    region: Option<String>,
    keys: Option<AwsCredential>,
}

pub async fn builder(
    bucket: &Url,
    endpoint: &str,
    options: &AwsOptions,
    fetch_credentials: bool,
) -> Result<AmazonS3Builder> {
    let environment = AmazonS3Builder::from_env();
    configure(environment, read_profile(), bucket, endpoint, options, fetch_credentials).await
}

/// `builder` starts with the environment's settings. `profile` is read only if it is needed.
async fn configure(
    mut builder: AmazonS3Builder,
    profile: impl Future<Output = Result<Profile>>,
    bucket: &Url,
    endpoint: &str,
    options: &AwsOptions,
    fetch_credentials: bool,
) -> Result<AmazonS3Builder> {
    let mut region = options.region.clone().or_else(|| builder.get_config_value(&Key::Region));
    let mut keys = keys_of_statement(options)?.or_else(|| keys_of_environment(&builder));
    if region.is_none() || keys.is_none() {
        let profile = profile.await?;
        (region, keys) = (region.or(profile.region), keys.or(profile.keys));
    }
    let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());

    match keys {
        Some(keys) => {
            builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys)));
            if let Some(skip) = options.skip_signature {
                builder = builder.with_skip_signature(skip);
            }
        }
        None if fetch_credentials => {
            // With a region given, datafusion-cli does not ask Amazon for one.
            let options = AwsOptions { region: Some(region.clone()), ..options.clone() };
            builder = get_s3_object_store_builder(bucket, &options, false).await?;
        }
        None if options.skip_signature == Some(false) => {
            return config_err!(
                "There are no keys with which to sign requests to {endpoint}. Set \
                 aws.access_key_id and aws.secret_access_key, or start with --fetch-credentials"
            );
        }
        None => builder = builder.with_skip_signature(true),
    }

    if let Some(allow) = options.allow_http {
        builder = builder.with_allow_http(allow);
    }
    let allows_http = builder.get_config_value(&Key::Client(ClientConfigKey::AllowHttp));
    match Url::parse(endpoint).as_ref().map(Url::scheme) {
        Ok("http") if allows_http.as_deref() == Some("false") => {
            return config_err!(
                "The endpoint {endpoint} is not encrypted. To use it all the same, set the \
                 option aws.allow_http or the variable AWS_ALLOW_HTTP to true"
            );
        }
        Ok("http" | "https") => {}
        _ => return config_err!("The endpoint '{endpoint}' must start with https:// or http://"),
    }
    if bucket.scheme() != "s3" {
        builder = builder.with_virtual_hosted_style_request(bucket.scheme() == "oss");
    }
    Ok(builder
        .with_bucket_name(bucket.host_str().unwrap_or_default())
        .with_region(region)
        // This key outranks the other, so AWS_ENDPOINT_URL_S3 cannot override the statement.
        .with_config(Key::S3Endpoint, endpoint)
        // S3 Express opens its sessions at Amazon, whatever the endpoint.
        .with_s3_express(false))
}

fn keys_of_statement(options: &AwsOptions) -> Result<Option<AwsCredential>> {
    match (options.access_key_id.clone(), options.secret_access_key.clone()) {
        (Some(key_id), Some(secret_key)) => {
            Ok(Some(AwsCredential { key_id, secret_key, token: options.session_token.clone() }))
        }
        (None, None) => Ok(None),
        _ => config_err!("Set both aws.access_key_id and aws.secret_access_key, or neither"),
    }
}

fn keys_of_environment(environment: &AmazonS3Builder) -> Option<AwsCredential> {
    let value = |key| environment.get_config_value(&key).filter(|value| !value.is_empty());
    Some(AwsCredential {
        key_id: value(Key::AccessKeyId)?,
        secret_key: value(Key::SecretAccessKey)?,
        token: value(Key::Token),
    })
}

/// Reads `~/.aws/config` and `~/.aws/credentials`, or the files that the environment names.
async fn read_profile() -> Result<Profile> {
    let (file_system, environment, files) = Default::default();
    let loaded = aws_config::profile::load(&file_system, &environment, &files, None).await;
    let profile = loaded.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        config_datafusion_err!("Cannot read the AWS profile: {cause}")
    })?;
    let value = |key| profile.get(key).map(str::to_owned);
    let keys = value("aws_access_key_id").zip(value("aws_secret_access_key"));
    let token = value("aws_session_token");
    Ok(Profile {
        region: value("region"),
        keys: keys.map(|(key_id, secret_key)| AwsCredential { key_id, secret_key, token }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "https://127.0.0.1:9";

    /// These tests look at the settings, and build no client.
    async fn settings(
        environment: AmazonS3Builder,
        profile: Profile,
        endpoint: &str,
        options: AwsOptions,
    ) -> Result<impl Fn(Key) -> String> {
        let (bucket, profile) = (Url::parse("s3://lake").unwrap(), async { Ok(profile) });
        let builder = configure(environment, profile, &bucket, endpoint, &options, false).await?;
        Ok(move |key| builder.get_config_value(&key).unwrap())
    }

    #[tokio::test]
    async fn nothing_is_left_for_another_host_to_answer() {
        let environment = AmazonS3Builder::new()
            .with_config(Key::S3Endpoint, "https://127.0.0.1:8")
            .with_s3_express(true);
        let found = settings(environment, Profile::default(), ENDPOINT, AwsOptions::default());
        let keys = [Key::S3Endpoint, Key::Region, Key::SkipSignature, Key::S3Express];
        assert_eq!(keys.map(found.await.unwrap()), [ENDPOINT, DEFAULT_REGION, "true", "false"]);
    }

    #[tokio::test]
    async fn the_statement_outranks_the_environment_and_that_the_profile() {
        let region = async |environment, given: Option<&str>| {
            let profile = Profile { region: Some("profile".into()), keys: None };
            let options = AwsOptions { region: given.map(Into::into), ..Default::default() };
            settings(environment, profile, ENDPOINT, options).await.unwrap()(Key::Region)
        };
        let environment = || AmazonS3Builder::new().with_region("environment");
        assert_eq!(region(environment(), Some("statement")).await, "statement");
        assert_eq!(region(environment(), None).await, "environment");
        assert_eq!(region(AmazonS3Builder::new(), None).await, "profile");
    }

    #[tokio::test]
    async fn settings_that_cannot_work_are_refused_with_the_way_out() {
        let must_sign = AwsOptions { skip_signature: Some(false), ..Default::default() };
        let half_a_key = AwsOptions { access_key_id: Some("id".into()), ..Default::default() };
        for (endpoint, options, way_out) in [
            (ENDPOINT, must_sign, "--fetch-credentials"),
            (ENDPOINT, half_a_key, "aws.secret_access_key"),
            ("http://127.0.0.1:9", AwsOptions::default(), "aws.allow_http"),
            ("127.0.0.1:9", AwsOptions::default(), "https://"),
        ] {
            let found = settings(AmazonS3Builder::new(), Profile::default(), endpoint, options);
            let error = found.await.err().unwrap().to_string();
            assert!(error.contains(way_out), "{error}");
        }
    }
}
