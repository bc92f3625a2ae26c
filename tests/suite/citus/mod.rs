//! Stream tables over Citus's tables. `make test-citus` runs these.

mod failures;
mod lifecycle;
mod queries;

use harness::{Citus, Mode, Session, Stream};

const TABLES: &str = "
CREATE TYPE tier AS ENUM ('free', 'paid');
CREATE TABLE regions (id int PRIMARY KEY, name text);
CREATE TABLE shops (tenant varchar(20), id int, region int, tier tier, PRIMARY KEY (tenant, id));
CREATE TABLE sales (tenant varchar(20), id int, shop int, amount numeric(8,2), day date, PRIMARY KEY (tenant, id));
SELECT create_reference_table('regions'), create_distributed_table('shops', 'tenant'), create_distributed_table('sales', 'tenant');
INSERT INTO regions SELECT i, 'region ' || i FROM generate_series(0, 3) i;
INSERT INTO shops SELECT 't' || i % 12, i, i % 5, (enum_range(NULL::tier))[1 + i % 2] FROM generate_series(0, 59) i;
INSERT INTO sales SELECT 't' || i % 12, i, i % 60, i % 89, date '2026-01-01' + i % 7 FROM generate_series(0, 599) i";

/// Its rows stay on the workers.
const BY_TENANT: Stream = Stream::new(
    "by_tenant",
    "SELECT s.tenant, r.name, sum(amount) AS total
     FROM sales s JOIN shops h ON (h.tenant, h.id) = (s.tenant, shop) JOIN regions r ON r.id = region GROUP BY 1, 2",
);
const BY_REGION: Stream = Stream::new(
    "by_region",
    "SELECT r.name, tier, count(*) AS n, avg(amount) AS mean, max(amount) AS most
     FROM sales s JOIN shops h ON (h.tenant, h.id) = (s.tenant, shop) JOIN regions r ON r.id = region GROUP BY 1, 2",
);
const BEST: Stream = Stream::new("best", "SELECT * FROM by_tenant ORDER BY total DESC, tenant, name LIMIT 5");
const CHAIN: [Stream; 3] = [BY_TENANT, BY_REGION, BEST];

/// Two workers, the tables, and a session.
fn shop() -> (Citus, Session) {
    let citus = Citus::start(2);
    let db = citus.session();
    db.run(TABLES);
    (citus, db)
}

/// The same, with the stream tables of `CHAIN`.
fn shop_with_chain() -> (Citus, Session) {
    let (citus, db) = shop();
    db.create_all(Mode::Differential, &CHAIN);
    (citus, db)
}

/// Changes every table, on every shard.
fn write(db: &Session) {
    let [first, last] = ["min", "max"].map(|end| db.number(&format!("SELECT {end}(id) FROM sales")));
    db.run(&format!(
        "INSERT INTO sales SELECT tenant, id + 24, shop, amount + 7, day FROM sales WHERE id > {last} - 24"
    ));
    db.run(&format!(
        "UPDATE sales SET amount = amount + 3 WHERE id % 11 = 0; DELETE FROM sales WHERE id < {first} + 20"
    ));
    db.run("UPDATE shops SET region = (region + 1) % 5 WHERE id % 7 = 0");
    db.run("UPDATE regions SET name = name || '+' WHERE id = 1");
}

fn is_distributed(db: &Session, stream: Stream) -> bool {
    db.count(&format!("pg_dist_partition WHERE logicalrelid = '{}'::regclass", stream.name)) == 1
}

/// The sum of a count over the workers.
fn on_workers(citus: &Citus, from: &str) -> i64 {
    citus.workers.iter().map(|worker| worker.session().count(from)).sum()
}
