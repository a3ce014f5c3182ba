//! Work in the background that ends the moment its handle is dropped.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinHandle;

/// A background task whose future is dropped with this handle. Tokio's `abort` only asks the runtime to drop it, and
/// if the process exited first, a gate's command would be left running.
pub struct AbortOnDrop<T> {
    work: Arc<Mutex<Option<BoxFuture<'static, T>>>>,
    task: JoinHandle<T>,
}

impl<T: Send + 'static> AbortOnDrop<T> {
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

    /// Waits for the result, or `None` if the task panicked. Call it again only if the earlier call was cancelled.
    pub async fn finish(&mut self) -> Option<T> {
        (&mut self.task).await.ok()
    }
}

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.task.abort();
        self.work.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
