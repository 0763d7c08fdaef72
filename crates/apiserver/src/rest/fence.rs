//! Keeps a writer that has been replaced from creating anything more. The latest epoch of each is in the store.

use std::sync::Arc;

use http::StatusCode;
use muster_store::{Entry, WriteError};
use serde_json::Value;

use super::Call;
use crate::error::{ApiError, Result};

impl Call<'_> {
    /// Fails if the object is from an earlier epoch. Otherwise it may be stored for as long as what this returns is
    /// current.
    pub(super) async fn pass_fence(&self, object: &Value) -> Result<Option<Arc<Entry>>> {
        let Some((writer, epoch)) = self.kind.fence.map(|read| read(object)) else { return Ok(None) };
        let (key, store) = (format!("fences/{}/{writer}", self.kind.plural), &self.api.store);
        loop {
            let fence = store.get(&key);
            match fence.as_ref().and_then(|fence| serde_json::from_slice::<i64>(&fence.value).ok()) {
                Some(latest) if latest == epoch => return Ok(fence),
                Some(latest) if latest > epoch => {
                    let why = format!("epoch {epoch} has ended; the latest is {latest}");
                    return Err(ApiError::new(StatusCode::GONE, "Expired", why));
                }
                _ => match store.write(&key, fence.map(|it| it.revision), Some(epoch.to_string().into())).await {
                    Ok(_) | Err(WriteError::Conflict) => {}
                    Err(error) => return Err(error.into()),
                },
            }
        }
    }
}
