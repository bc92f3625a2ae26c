//! What prefetching gains in a join whose source is several times `shared_buffers`.
//!
//! It runs in a private cluster with 64 MB of buffers. For a cold round, the cluster is restarted
//! and its files are dropped from the kernel's cache. A cache below the kernel may still hold them.

use std::fs::File;
use std::path::Path;

use harness::Cluster;
use rustix::fs::{Advice, fadvise};

use crate::twins::{Race, load};
use crate::workloads::{VERSUS_COLUMNS, versus};
use crate::{Options, Report};

pub fn run(options: &Options, report: &Report) {
    let settings = options.versus_or("effective_io_concurrency=0");
    report.table(&format!("Joins by state of the cache, versus {}", settings.join(" ")), &VERSUS_COLUMNS);
    let cluster = Cluster::init("".as_ref());
    cluster.configure("max_wal_size = 2GB\neffective_io_concurrency = 16");
    cluster.launch();
    let chill = || {
        cluster.stop("fast");
        evict(&cluster.data().join("base"));
        cluster.launch();
    };
    for workload in load("workloads/cold", &[]) {
        for (state, restart) in [("cold", Some(&chill as &dyn Fn())), ("warm", None)] {
            let race = Race { server: cluster.server.clone(), restart, ..Race::new(options, &workload) };
            report.row(&format!("{}, {state}", workload.name), || versus(&race, &settings));
        }
    }
}

fn evict(path: &Path) {
    if let Ok(entries) = path.read_dir() {
        return entries.flatten().for_each(|entry| evict(&entry.path()));
    }
    let file = File::open(path).expect("a data file opens");
    file.sync_data().expect("it is written out");
    fadvise(&file, 0, None, Advice::DontNeed).expect("the kernel takes the advice");
}
