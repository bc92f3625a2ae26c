//! The examples in the guides run, and print what the guides say.

use std::path::Path;

use harness::{Database, output};

/// Runs a guide's `sql` blocks through psql. Each `text` block must be what the one before it ends with.
fn follow(guide: &str) -> Database {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(guide));
    let (text, db, mut printed, mut compared) =
        (text.expect("the guide is readable"), Database::create(), String::new(), 0);
    let script = tempfile::NamedTempFile::new().expect("a file");
    for (language, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        match language {
            "sql" => {
                std::fs::write(&script, block).expect("the script is written");
                let options = ["-Xq", "--set=ON_ERROR_STOP=1", "--pset=footer=off", "-d", &db.database, "-f"];
                let raw = output(db.server.client("psql").args(options).arg(script.path()));
                printed = Vec::from_iter(raw.trim_end().lines().map(str::trim_end)).join("\n");
            }
            "text" => {
                assert!(printed.ends_with(block.trim_end()), "{guide} printed:\n{printed}");
                compared += 1;
            }
            _ => {}
        }
    }
    assert!(compared > 0, "{guide} shows no output");
    db
}

#[test]
fn deploying() {
    assert_eq!(follow("deploying.md").count("pg_indexes WHERE indexname = 'totals_by_size'"), 1);
}

#[test]
fn changing_the_schema() {
    let db = follow("schema-changes.md");
    for cascade in ["DROP TABLE orders CASCADE", "ALTER TABLE orders DROP amount CASCADE"] {
        db.refused(cascade).assert_mentions("this would drop reports.totals");
    }
    db.run("SELECT pgtrickle.drop_stream_table('reports.totals')");
    assert!(db.stream_tables().is_empty());
}

#[test]
fn retention() {
    assert_eq!(follow("retention.md").count("usage"), 0);
}
