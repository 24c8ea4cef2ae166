//! Hashtree reads a missing node as an empty one, so lost blocks would look like a complete answer
//! with no events, and the next write would start a new index. This makes them an error.

use std::sync::Arc;

use async_trait::async_trait;
use hashtree_core::{Hash, Store, StoreError};

type Result<T> = std::result::Result<T, StoreError>;

pub(crate) struct Required<S>(pub(crate) Arc<S>);

#[async_trait]
impl<S: Store> Store for Required<S> {
    async fn get(&self, hash: &Hash) -> Result<Option<Vec<u8>>> {
        let missing = || StoreError::Other("a block of the index is missing".into());
        self.0.get(hash).await?.ok_or_else(missing).map(Some)
    }

    async fn has(&self, hash: &Hash) -> Result<bool> {
        self.0.has(hash).await
    }

    async fn put(&self, hash: Hash, data: Vec<u8>) -> Result<bool> {
        self.0.put(hash, data).await
    }

    async fn put_many(&self, items: Vec<(Hash, Vec<u8>)>) -> Result<usize> {
        self.0.put_many(items).await
    }

    async fn put_many_optimistic(&self, items: Vec<(Hash, Vec<u8>)>) -> Result<usize> {
        self.0.put_many_optimistic(items).await
    }

    async fn flush_pending(&self) -> Result<usize> {
        self.0.flush_pending().await
    }

    async fn flush_pending_if_needed(&self) -> Result<usize> {
        self.0.flush_pending_if_needed().await
    }

    async fn delete(&self, hash: &Hash) -> Result<bool> {
        self.0.delete(hash).await
    }
}
