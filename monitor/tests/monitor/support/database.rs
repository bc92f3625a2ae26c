//! A scratch database with the extension in it.

use std::env;

use postgres::{Client, Config, NoTls};

/// Markup, and each character that is special in SQL, PromQL, a regex or the exposition format.
pub const AWKWARD_NAME: &str = "public.\"<img src=x onerror=alert(1)> \"\"a'\\n\n},é$(\"";

pub struct Database {
    pub name: String,
    pub client: Client,
}

fn connect(database: &str) -> Client {
    let variable = |name| env::var(name).expect("run: eval \"$(scripts/server start)\"");
    Config::new()
        .host(&variable("PGHOST"))
        .port(variable("PGPORT").parse().unwrap())
        .user(&variable("PGUSER"))
        .dbname(database)
        .connect(NoTls)
        .unwrap()
}

impl Database {
    pub fn create(purpose: &str) -> Self {
        Self::named(format!("monitor_{purpose}_{}", std::process::id()))
    }

    /// Also creates a role of the same name, which has `pg_monitor` and nothing more.
    pub fn named(name: String) -> Self {
        let mut admin = connect("postgres");
        for statement in [
            format!("CREATE DATABASE {name} TEMPLATE template0"),
            format!("CREATE ROLE {name} LOGIN IN ROLE pg_monitor"),
        ] {
            admin.batch_execute(&statement).unwrap();
        }
        let client = connect(&name);
        let mut database = Self { name, client };
        database.execute("CREATE EXTENSION pg_trickle");
        database
    }

    /// What the monitor needs besides the environment, to connect as that role.
    pub fn conninfo(&self) -> String {
        format!("dbname={0} user={0}", self.name)
    }

    pub fn connect(&self) -> Client {
        connect(&self.name)
    }

    pub fn execute(&mut self, sql: &str) {
        self.client.batch_execute(sql).unwrap();
    }

    pub fn create_stream_table(&mut self, name: &str, query: &str, schedule: &str) {
        let sql = "SELECT pgtrickle.create_stream_table($1, $2, $3)";
        self.client.execute(sql, &[&name, &query, &schedule]).unwrap();
    }

    /// Creates `orders`, read by `totals` and in turn by [`AWKWARD_NAME`], all refreshed by hand.
    pub fn create_shop(&mut self) {
        self.execute(
            "CREATE TABLE orders (id serial PRIMARY KEY, region int, amount int);
             INSERT INTO orders (region, amount) SELECT i % 5, i FROM generate_series(1, 1000) i",
        );
        let totals = "SELECT region, sum(amount) AS total FROM orders GROUP BY region";
        self.create_stream_table("totals", totals, "manual");
        let large = "SELECT region, total FROM totals WHERE total > 0";
        self.create_stream_table(AWKWARD_NAME, large, "manual");
    }

    /// Adds an order, and refreshes both of the shop's stream tables.
    pub fn sell(&mut self) {
        self.execute("INSERT INTO orders (region, amount) VALUES (1, 10)");
        let sql = "SELECT pgtrickle.refresh_stream_table($1)";
        self.client.execute(sql, &[&AWKWARD_NAME]).unwrap();
    }

    /// Has `pgtrickle.metrics()` return the value of an expression, which may call `real_metrics()`.
    pub fn replace_metrics(&mut self, expression: &str) {
        self.execute(&format!(
            "DO $$ BEGIN
                 IF to_regproc('public.real_metrics') IS NULL THEN
                     ALTER EXTENSION pg_trickle DROP FUNCTION pgtrickle.metrics;
                     ALTER FUNCTION pgtrickle.metrics RENAME TO real_metrics;
                     ALTER FUNCTION pgtrickle.real_metrics SET SCHEMA public;
                 END IF;
             END $$;
             CREATE OR REPLACE FUNCTION pgtrickle.metrics() RETURNS text RETURN {expression}"
        ));
    }

    /// Keeps everyone out and ends the monitor's session, or lets them in again.
    pub fn set_open(&self, open: bool) {
        let name = &self.name;
        let mut admin = connect("postgres");
        let alter = format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {open}");
        admin.batch_execute(&alter).unwrap();
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1";
        admin.execute(end, &[name]).unwrap();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let mut admin = connect("postgres");
        let _ = admin.batch_execute(&format!("DROP DATABASE {} (FORCE)", self.name));
        let _ = admin.batch_execute(&format!("DROP ROLE {}", self.name));
    }
}
