//! TPC-H: its tables, its 22 queries with the validation parameters, and changes to the data.

use std::fmt::Display;

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

use crate::Session;

/// For each query, its substitution parameters and the number of rows that it returns, if limited.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|{fraction}", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

/// For each table, an update that moves rows across the queries' filters and joins.
const UPDATES: [(&str, &str); 8] = [
    ("region", "r_name = CASE r_name WHEN 'ASIA' THEN 'EUROPE' ELSE 'ASIA' END"),
    ("nation", "n_regionkey = (n_regionkey + 1) % 5"),
    ("supplier", "s_nationkey = 7, s_acctbal = s_acctbal + 1, s_comment = 'Customer Complaints'"),
    (
        "part",
        "p_size = 15, p_type = 'PROMO PLATED BRASS', p_brand = 'Brand#23', p_container = 'MED BOX', p_name = 'forest green'",
    ),
    ("partsupp", "ps_supplycost = ps_supplycost / 2, ps_availqty = ps_availqty / 100"),
    ("customer", "c_mktsegment = 'BUILDING', c_acctbal = c_acctbal + 2000, c_nationkey = 6"),
    ("orders", "o_orderstatus = 'F', o_orderdate = o_orderdate - 200, o_comment = 'special requests'"),
    ("lineitem", "l_quantity = l_quantity + 150, l_returnflag = 'R', l_receiptdate = l_receiptdate + 30"),
];

/// Creates and fills the tables, with primary keys, foreign-key indexes and the view of query 15.
pub fn load(db: &Session, scale: f64) {
    db.run(include_str!("schema.sql"));
    copy(db, "region", RegionGenerator::new(scale, 1, 1).iter());
    copy(db, "nation", NationGenerator::new(scale, 1, 1).iter());
    copy(db, "supplier", SupplierGenerator::new(scale, 1, 1).iter());
    copy(db, "part", PartGenerator::new(scale, 1, 1).iter());
    copy(db, "partsupp", PartSuppGenerator::new(scale, 1, 1).iter());
    copy(db, "customer", CustomerGenerator::new(scale, 1, 1).iter());
    copy(db, "orders", OrderGenerator::new(scale, 1, 1).iter());
    copy(db, "lineitem", LineItemGenerator::new(scale, 1, 1).iter());
    db.run(include_str!("keys.sql"));
    db.run(&statements(15, scale)[0]);
    db.run("VACUUM ANALYZE");
}

fn copy(db: &Session, table: &str, rows: impl Iterator<Item: Display>) {
    let lines = rows.map(|row| row.to_string().trim_end_matches('|').to_string());
    db.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"), lines);
}

/// The SELECT of query `number`, from 1 to 22.
pub fn query(number: usize, scale: f64) -> String {
    let select = statements(number, scale).swap_remove(usize::from(number == 15));
    match PARAMETERS[number - 1].1 {
        Some(rows) => format!("{select}\nlimit {rows}"),
        None => select,
    }
}

fn statements(number: usize, scale: f64) -> Vec<String> {
    let template = tpchgen::q_and_a::queries::query(number as i32).expect("a query from 1 to 22");
    // PostgreSQL has no precision for an interval's days.
    let mut text = template.replace("day (3)", "day").replace("revenue:s", "revenue0");
    let values: Vec<_> = PARAMETERS[number - 1].0.split('|').collect();
    for (index, value) in values.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), value);
    }
    let text = text.replace("{fraction}", &format!("{:.10}", 0.0001 / scale));
    text.split(';').map(Into::into).collect()
}

/// Changes 0.1% of the orders and their line items.
pub fn change_orders(db: &Session, round: u32) {
    db.run(&include_str!("change_orders.sql").replace("{round}", &round.to_string()));
}

/// In every table, updates and deletes up to 0.2% of the rows, and puts back those deleted before.
pub fn change_every_table(db: &Session, round: u32) {
    for (table, update) in UPDATES {
        let count = (db.count(table) / 500).clamp(1, 500);
        let sample = |salt| {
            let order = format!("hashtext(t::text || '{round}{salt}')");
            format!("ctid = ANY (ARRAY(SELECT ctid FROM {table} t ORDER BY {order} LIMIT {count}))")
        };
        let (updated, deleted) = (sample("update"), sample("delete"));
        db.run(&format!(
            "CREATE TABLE IF NOT EXISTS deleted_{table} (LIKE {table});
             UPDATE {table} SET {update} WHERE {updated};
             WITH back AS (DELETE FROM deleted_{table} RETURNING *),
                  gone AS (DELETE FROM {table} WHERE {deleted} RETURNING *),
                  kept AS (INSERT INTO deleted_{table} TABLE gone)
             INSERT INTO {table} TABLE back"
        ));
    }
}
