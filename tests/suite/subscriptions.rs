//! Notifications of refreshes.

use harness::{Mode, Server, Session, wait_until};
use serde_json::{Value, json};

use crate::support::backup::{PSQL, empty_database, transfer};
use crate::support::*;

fn listener(db: &Session) -> Session {
    db.run("SELECT pgtrickle.subscribe('st_totals', 'New totals'), pgtrickle.subscribe('ST_TOTALS', 'New totals')");
    let listener = db.another();
    listener.run("LISTEN \"New totals\"; LISTEN done");
    listener
}

/// The payloads of all that has been committed. Notifications come in order, so one of its own comes last.
fn heard(listener: &Session) -> Vec<Value> {
    listener.run("NOTIFY done, 'null'");
    let mut payloads = Vec::new();
    wait_until("its own notification comes", || {
        payloads.extend(
            listener.notifications().iter().map(|payload| serde_json::from_str::<Value>(payload).expect("JSON")),
        );
        payloads.pop_if(|last| last.is_null()).is_some()
    });
    payloads
}

fn payload(inserted: u32, updated: u32, deleted: u32) -> Value {
    json!({ "name": "public.st_totals", "inserted": inserted, "updated": updated, "deleted": deleted })
}

#[test]
fn a_listener_hears_of_each_committed_refresh_that_changed_rows() {
    let db = database_with(&[TOTALS]);
    let listener = listener(&db);
    db.run("DELETE FROM src WHERE grp = 3; INSERT INTO src VALUES (900, 77, 1), (901, 78, 1), (902, 1, 1)");
    db.run(&format!("SELECT pgtrickle.verify_stream_table('st_totals'); BEGIN; {}; ROLLBACK", TOTALS.refresh_sql()));
    assert!(heard(&listener).is_empty());
    db.refresh(TOTALS);
    db.run("UPDATE src SET id = 999 WHERE id = 150");
    db.refresh(TOTALS);
    assert_eq!(heard(&listener), [payload(2, 1, 1)]);
    db.run("SELECT pgtrickle.unsubscribe('st_totals', 'New totals')");
    assert_working(&db, &[TOTALS]);
    assert!(heard(&listener).is_empty());
    db.assert_maintained(TOTALS);
}

#[test]
fn the_scheduler_and_writers_notify_too() {
    for options in ["'0s'", "NULL, 'IMMEDIATE'"] {
        let db = database();
        db.run(&TOTALS.call_sql("create_stream_table", options));
        write(&db);
        db.wait_until_current(TOTALS);
        let listener = listener(&db);
        db.run("INSERT INTO src VALUES (900, 1, 1)");
        db.wait_until_current(TOTALS);
        assert_eq!(heard(&listener), [payload(0, 1, 0)]);
    }
}

#[test]
fn subscriptions_are_the_owners_and_go_into_dumps() {
    let db = database();
    db.create_in(Mode::Auto, TOTALS);
    drop(listener(&db));
    for channel in ["''", "NULL", "repeat('x', 64)"] {
        db.refused(&format!("SELECT pgtrickle.subscribe('st_totals', {channel})"));
    }
    let stranger = db.login("stranger", &[]);
    stranger.refused("SELECT pgtrickle.unsubscribe('st_totals', 'New totals')").assert_code("42501");
    let all = "SELECT * FROM pgtrickle.list_subscriptions()";
    assert_eq!((stranger.run(all).len(), db.run(all).len()), (0, 1));
    let restored = empty_database(&Server::shared());
    transfer(&db, &[], &restored, &PSQL);
    assert_eq!(restored.run(all), db.run(all));
    db.run(&TOTALS.drop_sql());
    assert!(db.run(all).is_empty());
}
