//! Background tasks that end with their owner: listeners, diallers and handshakes.

use tokio::sync::watch;
use tokio::task::AbortHandle;

/// Dropping it ends every task of its [`Spawner`]s.
#[derive(Debug, Default)]
pub(crate) struct Tasks {
    is_stopped: watch::Sender<bool>,
}

#[derive(Clone, Debug)]
pub(crate) struct Spawner {
    is_stopped: watch::Sender<bool>,
}

impl Tasks {
    pub(crate) fn spawner(&self) -> Spawner {
        Spawner { is_stopped: self.is_stopped.clone() }
    }

    /// Returns once every task has been dropped, so that a listener's port is free again.
    pub(crate) async fn stop(&self) {
        self.is_stopped.send_replace(true);
        self.is_stopped.closed().await;
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.is_stopped.send_replace(true);
    }
}

impl Spawner {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let mut is_stopped = self.is_stopped.subscribe();
        let until_stopped = async move {
            tokio::select! {
                biased;
                _ = is_stopped.wait_for(|is_stopped| *is_stopped) => {}
                () = task => {}
            }
        };
        tokio::spawn(until_stopped).abort_handle()
    }
}
