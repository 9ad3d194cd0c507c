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
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response};

use crate::credentials::Properties;

const TOKEN_URI: &str = "oauth2-server-uri";

pub(super) struct Session {
    /// The server's defaults, then the user's properties, then the server's overrides.
    pub properties: Properties,
    auth: Arc<Replaceable>,
    /// For asking for another token, if this session has one.
    oauth_client: Option<HttpClient>,
}

/// The client keeps its first token for ever, so it is given a session that we can replace.
#[derive(Debug)]
struct Replaceable(Mutex<Arc<dyn AuthSession>>);

#[async_trait]
impl AuthSession for Replaceable {
    async fn authenticate(&self, request: &mut HttpRequest) -> Result<()> {
        let current = Arc::clone(&self.0.lock());
        current.authenticate(request).await
    }
}

impl Session {
    /// Has the next request fetch a new token. Returns whether there is a credential to do so with.
    pub async fn renew_token(&self) -> Result<bool> {
        let mut properties = with_token_uri(&self.properties);
        properties.remove("token");
        let client = self.oauth_client.as_ref().filter(|_| properties.contains_key("credential"));
        let Some(client) = client else { return Ok(false) };
        let renewed = OAuth2Manager::new("").catalog_session(client, &properties).await?;
        *self.auth.0.lock() = renewed;
        Ok(true)
    }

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
    is_oauth: bool,
    /// Set when the client makes its first request.
    pub session: Arc<OnceLock<Session>>,
}

impl SessionRecorder {
    pub fn new(properties: &Properties) -> Result<Self> {
        let has_oauth =
            ["token", "credential", TOKEN_URI].iter().any(|k| properties.contains_key(*k));
        let kind = properties.get("rest.auth.type").map(|kind| kind.to_ascii_lowercase());
        let is_oauth = match (kind.as_deref(), has_oauth) {
            (Some("oauth2"), _) | (None, true) => true,
            (Some("none") | None, _) => false,
            (Some(other), _) => {
                let reason = format!("rest.auth.type is {other:?}, neither none nor oauth2");
                return Err(Error::new(ErrorKind::FeatureUnsupported, reason));
            }
        };
        // Each session is given its token endpoint.
        let inner: Box<dyn AuthManager> =
            if is_oauth { Box::new(OAuth2Manager::new("")) } else { Box::new(NoopAuthManager) };
        Ok(Self { inner, is_oauth, session: Arc::default() })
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
        let session = self.session.get_or_init(|| Session {
            properties: properties.clone(),
            auth: Arc::new(Replaceable(Mutex::new(auth))),
            oauth_client: self.is_oauth.then(|| client.clone()),
        });
        Ok(Arc::clone(&session.auth) as _)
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
