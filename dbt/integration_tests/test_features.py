"""What dbt offers on any model."""

import json

from project import HOME, SRC, TOTALS, ProjectTest, ref

INDEXES = """
SELECT regexp_replace(pg_get_indexdef(indexrelid), 'INDEX .* USING ', ''), indexrelid FROM pg_index
WHERE indrelid = 'marts.totals'::regclass AND indexrelid::regclass::text NOT LIKE 'marts.pg_trickle%'
"""
GRANTEES = """
SELECT grantee FROM information_schema.role_table_grants WHERE table_name = 'totals' AND grantee <> grantor
"""


class Features(ProjectTest):
    def test_indexes_and_grants_follow_the_config(self):
        key, lookup = {"columns": ["grp"], "unique": True}, {"columns": ["abs(total)"], "type": "hash"}
        self.model("totals", TOTALS.format(SRC), indexes=[key, lookup], grants={"select": ["dbt_reader"]})
        self.dbt("run")
        self.sql("CREATE INDEX by_hand ON marts.totals (total)")
        first = dict(self.sql(INDEXES))
        self.assertCountEqual(first, ["CREATE UNIQUE btree (grp)", "CREATE hash (abs(total))", "CREATE btree (total)"])
        self.assertEqual(self.column(GRANTEES), ["dbt_reader"])

        self.dbt("run")
        self.assertCountEqual(self.sql(INDEXES), first.items())

        finer = "select grp, sum(v) as total, v % 2 as parity from {} group by 1, 3"
        key = {"columns": ["grp", "parity"], "unique": True}
        self.model("totals", finer.format(SRC), indexes=[key], grants={"select": ["dbt_auditor"]})
        self.dbt("run")
        self.assertCountEqual(dict(self.sql(INDEXES)), ["CREATE UNIQUE btree (grp, parity)", "CREATE btree (total)"])
        self.assertEqual(self.column(GRANTEES), ["dbt_auditor"])
        self.assert_maintained("totals", finer.format("src"))

    def test_data_tests_unit_tests_and_docs(self):
        def unit_test(name, total):
            given = [{"input": "ref('staged')", "rows": [{"grp": 1, "v": 2}, {"grp": 1, "v": 3}]}]
            return {"name": name, "model": "totals", "given": given, "expect": {"rows": [{"grp": 1, "total": total}]}}

        self.model("staged", f"select * from {SRC}", "view")
        self.model("totals", TOTALS.format(ref("staged")), persist_docs={"relation": True, "columns": True})
        accepted = {"accepted_values": {"name": "too_few", "arguments": {"values": [0, 1]}}}
        column = {"name": "grp", "description": "A group's number", "data_tests": ["unique", accepted]}
        self.properties(
            models=[{"name": "totals", "description": "100% of it", "columns": [column]}],
            unit_tests=[unit_test("right_sum", 5), unit_test("wrong_sum", 6)],
        )
        self.dbt("run")
        outcomes = {result.node.name: result.status for result in self.invoke("test").result.results}
        del outcomes["pg_trickle-on-run-end-0"]
        self.assertEqual(
            outcomes, {"unique_totals_grp": "pass", "too_few": "fail", "right_sum": "pass", "wrong_sum": "fail"}
        )

        self.assertTrue(self.invoke("docs", "generate").success, self.output)
        entry = json.loads((HOME / "target/catalog.json").read_text())["nodes"]["model.shop.totals"]
        self.assertEqual(entry["metadata"]["comment"], "100% of it")
        comments = {name: column["comment"] for name, column in entry["columns"].items()}
        self.assertEqual(comments, {"grp": "A group's number", "total": None})

    def test_hooks_run_around_the_deployment(self):
        def hook(name, transaction):
            sql = f"insert into public.calls (hook, seen) values ('{name}', public.rows_of('marts.copied'))"
            return {"sql": sql, "transaction": transaction}

        self.sql("""
            CREATE TABLE calls (id int GENERATED ALWAYS AS IDENTITY, hook text, seen int);
            GRANT INSERT ON calls TO PUBLIC;
            CREATE FUNCTION rows_of(name text) RETURNS int LANGUAGE plpgsql AS $$
            DECLARE n int;
            BEGIN
                IF to_regclass(name) IS NOT NULL THEN EXECUTE 'SELECT count(*) FROM ' || name INTO n; END IF;
                RETURN n;
            END $$""")
        pre, post = [hook("pre", True), hook("first", False)], [hook("last", False), hook("post", True)]
        self.model("copied", f"select * from {SRC}", pre_hook=pre, post_hook=post)
        self.model("failing", f"select * from {SRC}", post_hook=[hook("undone", True), "select 1 / 0"])
        self.assertEqual(list(self.errors("run")), ["failing"])
        calls = "WITH gone AS (DELETE FROM calls RETURNING *) SELECT hook, seen FROM gone ORDER BY id"
        self.assertEqual(self.sql(calls), [("first", None), ("pre", None), ("post", 100), ("last", 100)])

        self.write()
        self.profile(autocommit=True, user="postgres", role="dbt_analyst")
        self.assertEqual(list(self.errors("run")), ["failing"])
        self.assertEqual(self.sql(calls), [("first", 100), ("pre", 100), ("post", 103), ("last", 103)])
