//! Fills the built-in store by scraping the database at a steady pace.

use std::sync::{Arc, RwLock};
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use crate::database::Database;
use crate::store::{self, Store};

const INTERVAL: Duration = Duration::from_secs(2);

/// Records a scrape every [`INTERVAL`], for good.
pub async fn run(database: Arc<Database>, store: Arc<RwLock<Store>>) {
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let time = store::now();
        let samples = database.scrape().await.samples;
        let store = store.clone();
        // A long query may hold the lock, so wait for it away from the event loop.
        tokio::task::spawn_blocking(move || {
            store.write().expect("no writer panics").record(time, samples);
        })
        .await
        .expect("recording does not panic");
    }
}
