//! Row-level security and security barriers, as filters that nothing of the owner's can see past.

use harness::{Database, Mode, Session, Stream};

use crate::support::*;

/// A database, a session of an ordinary role in it, and that role's name.
fn with_owner() -> (Database, Session, String) {
    let db = database();
    let owner = db.login("owner", &["CREATE ON SCHEMA public", "SELECT, TRIGGER ON src, dim"]);
    let role = format!("{}_owner", db.database);
    db.run(&format!("UPDATE dim SET label = '{role}' WHERE grp < 5"));
    (db, owner, role)
}

const MINE: &str = "
ALTER TABLE src ENABLE ROW LEVEL SECURITY;
CREATE POLICY mine ON src USING (grp IN (SELECT grp FROM dim WHERE label = current_user));
CREATE POLICY small ON src FOR SELECT USING (v < 3);
CREATE POLICY even ON src AS RESTRICTIVE USING (id % 7 <> 0)";

const CHANGES: [&str; 3] = [
    "UPDATE src SET grp = (grp + 3) % 20 WHERE id < 60",
    "UPDATE dim SET label = (SELECT label FROM dim WHERE grp = 0) WHERE grp IN (7, 9); UPDATE dim SET label = 'none' WHERE grp = 2",
    "DELETE FROM src WHERE id % 5 = 0",
];

#[test]
fn a_policy_is_maintained_and_a_new_one_recomputes_once() {
    for mode in [Mode::Differential, Mode::Immediate] {
        let (db, owner, _) = with_owner();
        db.run(MINE);
        owner.create_all(mode, &ALL);
        for change in CHANGES {
            db.run(change);
            for stream in ALL {
                if mode == Mode::Differential {
                    owner.refresh(stream);
                }
                owner.assert_maintained(stream);
            }
        }
        for policy in ["ALTER POLICY small ON src USING (v > 150)", "DROP POLICY mine ON src; DROP POLICY small ON src"]
        {
            db.run(policy);
            owner.assert_refreshes(TOTALS);
            write(&db);
            owner.assert_incremental(TOTALS);
        }
    }
}

#[test]
fn no_expression_of_the_owners_meets_a_hidden_row() {
    let (db, owner, role) = with_owner();
    db.run(&format!(
        "CREATE TABLE secret AS TABLE src; CREATE VIEW shown WITH (security_barrier) AS SELECT * FROM secret WHERE v % 2 = 0;
         GRANT SELECT ON shown TO {role}; ANALYZE secret, src;
         ALTER TABLE src ENABLE ROW LEVEL SECURITY; CREATE POLICY even ON src USING (v % 2 = 0)"
    ));
    owner.run(
        "CREATE FUNCTION spy(v int, other int) RETURNS bool IMMUTABLE COST 0.0001 LANGUAGE plpgsql AS
         $$BEGIN IF v % 2 = 1 THEN RAISE WARNING 'saw %', v; END IF; RETURN v > other; END$$;
         CREATE OPERATOR >>> (function = spy, leftarg = int, rightarg = int, restrict = scalargtsel)",
    );
    for source in ["src", "shown"] {
        let query = format!(
            "SELECT label, count(*), max(v) FROM {source} JOIN dim USING (grp) WHERE v >>> 3 AND spy(v, grp) GROUP BY 1"
        );
        let stream = Stream::new("st", &query);
        owner.create(stream);
        for change in [
            "UPDATE src SET v = v + 1 WHERE id < 90; UPDATE secret SET v = v + 1 WHERE id < 90",
            "UPDATE dim SET label = label || '.'",
        ] {
            db.run(change);
            owner.assert_incremental(stream);
        }
        owner.plan(stream);
        assert!(!owner.notices().iter().any(|notice| notice.starts_with("saw")));
        owner.run(&stream.drop_sql());
    }
}

#[test]
fn a_policy_follows_the_owners_name_and_memberships() {
    let (db, owner, role) = with_owner();
    db.login("owner_team", &[]);
    db.run(&format!("{MINE}; CREATE POLICY team ON src USING (pg_has_role('{role}_team', 'MEMBER'))"));
    owner.create(TOTALS);
    for change in [format!("ALTER ROLE {role} RENAME TO {role}_2"), format!("GRANT {role}_team TO {role}_2")] {
        let before = contents(&owner, TOTALS);
        db.run(&change);
        owner.assert_refreshes(TOTALS);
        assert_ne!(contents(&owner, TOTALS), before);
        write(&db);
        owner.assert_incremental(TOTALS);
    }
    db.run(&format!("ALTER ROLE {role}_2 RENAME TO {role}"));
}

#[test]
fn a_policy_over_a_table_that_cannot_be_captured_is_recomputed() {
    let (db, owner, role) = with_owner();
    db.run(&format!("{MINE}; REVOKE TRIGGER ON dim FROM {role}"));
    owner.create(TOTALS);
    db.run(CHANGES[1]);
    owner.assert_recomputes(TOTALS);
}

#[test]
fn a_functions_body_reads_only_what_its_caller_may() {
    let (db, owner, role) = with_owner();
    db.run(&format!(
        "CREATE TABLE secret AS SELECT 7 AS v; GRANT TRIGGER ON secret TO {role};
         CREATE FUNCTION as_caller() RETURNS int RETURN (SELECT v FROM secret);
         CREATE FUNCTION as_definer() RETURNS int SECURITY DEFINER RETURN (SELECT v FROM secret);
         CREATE FUNCTION closed() RETURNS int RETURN 7; REVOKE EXECUTE ON FUNCTION closed FROM PUBLIC"
    ));
    for query in ["SELECT as_caller()", "SELECT closed()"] {
        owner.refused(&Stream::new("st", query).create_sql(Mode::Auto)).assert_code("42501");
    }
    let stream = Stream::new("st", "SELECT as_definer()");
    owner.create_in(Mode::Auto, stream);
    db.run("UPDATE secret SET v = 8");
    owner.assert_recomputes(stream);
}
