//! Read-only storage for the `iceberg` crate's catalogs, on top of [`Stores`].

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use iceberg::io::{
    FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
    StorageFactory,
};
use iceberg::{Error, ErrorKind, Result};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::Problem;
use crate::location::Location;
use crate::metadata::{self, adapt::adapt};
use crate::read_error::ReadError;
use crate::stores::{Files, Stores};

impl Stores {
    /// Lets a catalog of the `iceberg` crate load tables from these stores, through its
    /// builder's `with_storage_factory`. The catalog cannot write or delete files with it.
    pub fn storage_factory(&self) -> Arc<dyn StorageFactory> {
        Arc::new(Factory(self.clone()))
    }
}

#[derive(Debug)]
struct Factory(Stores);

#[typetag::serde(name = "FastscanStorageFactory")]
impl StorageFactory for Factory {
    fn build(&self, config: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(ReadOnly(self.0.with_properties(config.props()))))
    }
}

#[derive(Debug, Clone)]
struct ReadOnly(Files);

#[async_trait]
#[typetag::serde(name = "FastscanStorage")]
impl Storage for ReadOnly {
    async fn exists(&self, path: &str) -> Result<bool> {
        match self.0.size(&parse(path)?).await {
            Ok(_) => Ok(true),
            Err(ReadError::Missing) => Ok(false),
            Err(error) => Err(unreadable(path, error)),
        }
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let size = self.0.size(&parse(path)?).await;
        let size = size.map_err(|error| unreadable(path, error))?;
        Ok(FileMetadata { size })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let bytes = self.0.read(&parse(path)?).await;
        let bytes = bytes.map_err(|error| unreadable(path, error))?;
        // A catalog reads nothing else through this that is JSON.
        let Ok(mut json) = metadata::parse(&bytes) else { return Ok(bytes) };
        match adapt(&mut json) {
            Ok(true) => Ok(serde_json::to_vec(&json)?.into()),
            Ok(false) => Ok(bytes),
            Err(cause) => Err(Error::new(
                ErrorKind::FeatureUnsupported,
                Problem::new(path, cause).to_string(),
            )),
        }
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(RangeReader(self.0.clone(), parse(path)?)))
    }

    async fn write(&self, path: &str, _: Bytes) -> Result<()> {
        Err(read_only(path))
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        Err(read_only(path))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        Err(read_only(path))
    }

    async fn delete_prefix(&self, path: &str) -> Result<()> {
        Err(read_only(path))
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        Err(read_only("files"))
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Err(read_only(path))
    }
}

struct RangeReader(Files, Location);

#[async_trait]
impl FileRead for RangeReader {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let Self(files, location) = self;
        let read = async {
            let store = files.store(location)?;
            Ok(store.get_range(&location.path()?, range).await?)
        };
        read.await.map_err(|e| unreadable(location.as_str(), e))
    }
}

fn parse(path: &str) -> Result<Location> {
    Location::parse(path).map_err(|problem| Error::new(ErrorKind::DataInvalid, problem.to_string()))
}

fn unreadable(path: &str, error: ReadError) -> Error {
    let may_pass = !matches!(error, ReadError::Missing);
    Error::new(ErrorKind::Unexpected, Problem::new(path, error).to_string())
        .with_retryable(may_pass)
}

fn read_only(path: &str) -> Error {
    let message = format!("cannot change {path} through read-only storage");
    Error::new(ErrorKind::FeatureUnsupported, message)
}

/// The `iceberg` crate's traits ask for serde, but a live store cannot be written down.
macro_rules! refuse_serde {
    ($name:ty) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, _: S) -> std::result::Result<S::Ok, S::Error> {
                Err(serde::ser::Error::custom("stores cannot be serialised"))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(_: D) -> std::result::Result<Self, D::Error> {
                Err(serde::de::Error::custom("stores cannot be deserialised"))
            }
        }
    };
}

refuse_serde!(Factory);
refuse_serde!(ReadOnly);
