//! What a backend keeps from one request for another that should follow.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

/// How long a value is kept.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// Values by key. Each can be taken once, and is dropped if nobody comes for it.
pub(super) struct Waiting<T>(Mutex<HashMap<String, (T, AbortOnDropHandle<()>)>>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + 'static> Waiting<T> {
    pub(super) fn put(self: &Arc<Self>, key: &str, value: T) {
        let (waiting, expired) = (Arc::clone(self), key.to_owned());
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            waiting.take(&expired);
        });
        self.0.lock().insert(key.to_owned(), (value, AbortOnDropHandle::new(expiry)));
    }

    pub(super) fn take(&self, key: &str) -> Option<T> {
        self.0.lock().remove(key).map(|(value, _)| value)
    }
}
