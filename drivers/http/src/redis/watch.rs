//! Opens and closes the routes as surveys come in, and logs each change.

use std::sync::Arc;
use std::time::Duration;

use nostr_sansio::replay::redis::Standing;
use tokio::sync::watch;

use super::error::Fault;
use super::monitor::Monitor;
use super::routes::Routes;
use super::survey::{Survey, Surveyor, in_time};
use crate::clock::now;

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Watch {
    surveyor: Surveyor,
    monitor: Monitor,
    routes: watch::Sender<Option<Arc<Routes>>>,
    /// The text of the last look's fault, if it had one.
    outage: Option<String>,
    has_served: bool,
    has_warned_of_acl: bool,
}

impl Watch {
    pub(super) fn new(
        surveyor: Surveyor,
        prefix: &str,
        routes: watch::Sender<Option<Arc<Routes>>>,
    ) -> Self {
        let monitor = Monitor::new(prefix);
        Self {
            surveyor,
            monitor,
            routes,
            outage: None,
            has_served: false,
            has_warned_of_acl: false,
        }
    }

    /// Runs until nobody can use the routes.
    pub(super) async fn run(mut self) {
        while !self.routes.is_closed() {
            tokio::time::sleep(SURVEY_INTERVAL).await;
            let survey = self.surveyor.survey().await;
            self.update(survey).await;
        }
    }

    pub(super) async fn update(&mut self, survey: Result<Survey, Fault>) {
        let Err(fault) = self.open_routes(survey).await else { return };
        if fault.is_eviction() {
            self.monitor.history.note_eviction();
        }
        if fault.is_stalled_write() {
            self.surveyor.disconnect();
        }
        self.routes.send_replace(None);
        let cause = fault.to_string();
        if self.outage.as_ref() != Some(&cause) {
            tracing::error!("Redis is out of service: {cause}");
            self.outage = Some(cause);
        }
    }

    async fn open_routes(&mut self, survey: Result<Survey, Fault>) -> Result<(), Fault> {
        let survey = survey?;
        self.monitor.probe(&survey).await?;
        let standing = in_time(self.monitor.look(&survey)).await?;
        let are_current =
            self.routes.borrow().as_ref().is_some_and(|it| it.follow(&survey, &standing));
        if standing.is_reset || !are_current {
            let routes = Routes::new(&survey, &self.monitor.keys, &standing);
            self.routes.send_replace(Some(Arc::new(routes)));
        }
        self.log(&standing);
        for (index, record) in &standing.records {
            // One that is not set only makes pods wait, and the next look tries again.
            if let Err(fault) = in_time(self.monitor.set_record(&survey, *index, record)).await {
                tracing::debug!("cannot record Redis's last reset: {fault}");
            }
        }
        Ok(())
    }

    fn log(&mut self, standing: &Standing) {
        if let Some(index) = standing.markers.iter().position(Option::is_none)
            && !self.has_warned_of_acl
        {
            self.has_warned_of_acl = true;
            let denial = Fault::Denied(self.monitor.keys[index].marker.clone());
            tracing::warn!("warning: {denial}; a flush admits replays");
        }
        let is_back = self.outage.take().is_some();
        match standing.cause {
            Some(cause) if standing.is_reset => {
                tracing::warn!("Redis was reset, so earlier tokens are refused: {cause}");
            }
            Some(cause) if !self.has_served => {
                let secs = (now().unix - standing.remembers_since).as_secs();
                tracing::info!("Redis may lack keys from over {secs} s ago: {cause}");
            }
            _ => {}
        }
        if is_back && !standing.is_reset {
            tracing::info!("Redis is back");
        }
        self.has_served = true;
    }
}
