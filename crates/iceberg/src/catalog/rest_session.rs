//! Borrows the session of iceberg-catalog-rest's client, to send requests beside it.
//!
//! The client keeps its configuration and its tokens to itself, but shows both to its
//! `AuthManager`. So this one authenticates as the built-in ones do, and remembers what it saw.

use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use iceberg::{Error, ErrorKind, Result};
use iceberg_catalog_rest::{
    AuthManager, AuthSession, HttpClient, HttpRequest, NoopAuthManager, OAuth2Manager,
};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response};

use crate::credentials::Properties;

const TOKEN_URI: &str = "oauth2-server-uri";

pub(super) struct Session {
    /// The server's defaults, then the user's properties, then the server's overrides.
    pub properties: Properties,
    auth: Arc<dyn AuthSession>,
}

impl Session {
    /// Requests `path` below the catalog's prefix. The `header.` properties override `headers`.
    pub async fn get(&self, client: &Client, path: &str, headers: HeaderMap) -> Result<Response> {
        let property = |key: &str| self.properties.get(key).map(String::as_str);
        let parts = [property("uri"), Some("v1"), property("prefix"), Some(path)];
        let request = client.get(parts.into_iter().flatten().collect::<Vec<_>>().join("/"));
        let mut signed = HttpRequest::new(request.headers(headers).build()?);
        self.auth.authenticate(&mut signed).await?;
        let mut headers = signed.headers().clone();
        for (key, value) in &self.properties {
            // The client has already refused any that is not a valid header.
            if let Some(Ok(name)) = key.strip_prefix("header.").map(HeaderName::try_from)
                && let Ok(value) = HeaderValue::try_from(value)
            {
                headers.insert(name, value);
            }
        }
        Ok(client.get(signed.url_str()).headers(headers).send().await?)
    }
}

pub(super) struct SessionRecorder {
    inner: Box<dyn AuthManager>,
    /// Set when the client makes its first request.
    pub session: Arc<OnceLock<Session>>,
}

impl SessionRecorder {
    pub fn new(properties: &Properties) -> Result<Self> {
        let has_oauth =
            ["token", "credential", TOKEN_URI].iter().any(|k| properties.contains_key(*k));
        let kind = properties.get("rest.auth.type").map(|kind| kind.to_ascii_lowercase());
        let inner: Box<dyn AuthManager> = match (kind.as_deref(), has_oauth) {
            // Each session is given its token endpoint.
            (Some("oauth2"), _) | (None, true) => Box::new(OAuth2Manager::new("")),
            (Some("none") | None, _) => Box::new(NoopAuthManager),
            (Some(other), _) => {
                let reason = format!("rest.auth.type is {other:?}, neither none nor oauth2");
                return Err(Error::new(ErrorKind::FeatureUnsupported, reason));
            }
        };
        Ok(Self { inner, session: Arc::default() })
    }
}

#[async_trait]
impl AuthManager for SessionRecorder {
    async fn init_session(
        &self,
        client: &HttpClient,
        properties: &Properties,
    ) -> Result<Box<dyn AuthSession>> {
        self.inner.init_session(client, &with_token_uri(properties)).await
    }

    async fn catalog_session(
        &self,
        client: &HttpClient,
        properties: &Properties,
    ) -> Result<Arc<dyn AuthSession>> {
        let auth = self.inner.catalog_session(client, &with_token_uri(properties)).await?;
        self.session
            .get_or_init(|| Session { properties: properties.clone(), auth: Arc::clone(&auth) });
        Ok(auth)
    }
}

fn with_token_uri(properties: &Properties) -> Properties {
    let mut properties = properties.clone();
    if properties.get(TOKEN_URI).is_none_or(String::is_empty)
        && let Some(uri) = properties.get("uri")
    {
        properties.insert(TOKEN_URI.into(), format!("{uri}/v1/oauth/tokens"));
    }
    properties
}

impl fmt::Debug for SessionRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionRecorder").finish_non_exhaustive()
    }
}
