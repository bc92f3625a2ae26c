//! A private cluster of Citus, whose nodes reach one another through their sockets.

use std::path::Path;

use crate::{Cluster, Session, literal};

const SETTINGS: &str = "
max_prepared_transactions = 100
citus.recover_2pc_interval = 200ms
citus.background_task_queue_interval = 200ms
citus.shard_count = 4";

/// The shared server must preload Citus. Each node has it and the extension in the database `postgres`.
pub struct Citus {
    pub coordinator: Cluster,
    pub workers: Vec<Cluster>,
}

impl Citus {
    pub fn start(workers: usize) -> Self {
        let mut citus = Self { coordinator: Self::node(), workers: Vec::new() };
        let host = literal(&citus.coordinator.server.host);
        citus.session().run(&format!("SELECT citus_set_coordinator_host({host}, 5432)"));
        (0..workers).for_each(|_| citus.add_worker(|host| host.into()));
        citus
    }

    fn node() -> Cluster {
        let node = Cluster::init(Path::new(""));
        node.configure(&format!("{SETTINGS}\ncitus.local_hostname = {}", literal(&node.server.host)));
        node.launch();
        node.session().run("CREATE EXTENSION citus");
        node.session().run("CREATE EXTENSION pg_trickle");
        node
    }

    /// `address` is given the folder of its socket, and says in which the other nodes find it.
    pub fn add_worker(&mut self, address: impl FnOnce(&str) -> String) {
        let worker = Self::node();
        self.session().run(&format!("SELECT citus_add_node({}, 5432)", literal(&address(&worker.server.host))));
        self.workers.push(worker);
    }

    /// A superuser's session on the coordinator.
    pub fn session(&self) -> Session {
        self.coordinator.session()
    }
}
