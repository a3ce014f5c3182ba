//! Work in the background that ends the moment its handle is dropped.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinHandle;

/// Aborting a task only asks the runtime to drop it, and the process may exit first. That would leave a
/// gate's command running, so the handle drops the work itself.
pub struct Errand<T> {
    work: Arc<Mutex<Option<BoxFuture<'static, T>>>>,
    task: JoinHandle<T>,
}

impl<T: Send + 'static> Errand<T> {
    pub fn start(work: BoxFuture<'static, T>) -> Self {
        let work = Arc::new(Mutex::new(Some(work)));
        let shared = work.clone();
        let task = tokio::spawn(std::future::poll_fn(move |cx| {
            let mut work = shared.lock().unwrap_or_else(PoisonError::into_inner);
            work.as_mut().map_or(Poll::Pending, |work| work.poll_unpin(cx))
        }));
        Self { work, task }
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// `None` if it panicked. It may be called again only if it was cancelled.
    pub async fn finish(&mut self) -> Option<T> {
        (&mut self.task).await.ok()
    }
}

impl<T> Drop for Errand<T> {
    fn drop(&mut self) {
        self.task.abort();
        self.work.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
