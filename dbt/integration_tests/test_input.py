"""Awkward names and SQL, and mistakes."""

from project import SRC, TOTALS, ProjectTest, ref

TEXT = r"""select id as "It's ""odd"" %s", 'it''s $$ 100% %(x)s \n é' as a, $q$;'\$q$ as b from {}"""


class Input(ProjectTest):
    def test_awkward_names_and_sql(self):
        endings = {"comment": " -- the end;", "semicolon": ";\n", "both": "; -- it's over", "block": " /* ; */"}
        alias, long_name = "Order's $$ 100%.x", "é" * 20 + "x" * 20
        for condition in ("", " where id > 7"):
            query = TEXT + condition
            for name, ending in endings.items():
                self.model(name, query.format(SRC) + ending)
            self.model("odd", query.format(SRC), alias=alias, indexes=[{"columns": ["a"]}])
            self.model("long", query.format(SRC), alias=long_name)
            self.model("reader", " union all ".join(f"table {ref(name)}" for name in [*endings, "odd", "long"]))
            self.dbt("run")
            self.assert_rows("reader", " union all ".join([query.format("src")] * 6))
        self.assertCountEqual(self.identities(), [*endings, alias, long_name, "reader"])

    def test_mistakes_are_named(self):
        columns = [{"name": "grp", "data_type": "int"}, {"name": "total", "data_type": "bigint"}]
        self.properties(models=[{"name": name, "columns": columns} for name in ("kept", "broken")])
        mistakes = {
            "schedule": ({"schedule": "often"}, 'invalid schedule "often"'),
            "number": ({"schedule": 60}, "schedule of a stream table must be a string, not 60"),
            "mode": ({"refresh_mode": "FAST"}, 'invalid refresh_mode "FAST"'),
            "diamond": ({"diamond_consistency": "some"}, 'invalid diamond_consistency "some"'),
            "condition": ({"frozen_where": "day < 3"}, 'column "day" does not exist'),
            "index": ({"indexes": [{"unique": True}]}, "'columns' is a required property"),
        }
        for name, (config, _) in mistakes.items():
            self.model(name, TOTALS.format(SRC), **config)
        self.model("kept", TOTALS.format(SRC), contract={"enforced": True}, sql_header="set timezone = 'UTC';")
        self.model("broken", f"select grp from {SRC}", contract={"enforced": True})
        self.model("statements", f"select 1; delete from {SRC}")
        errors = self.errors("run")
        for name, (_, message) in mistakes.items():
            self.assertIn(message, errors[name])
        self.assertIn("enforced contract that failed", errors["broken"])
        self.assertIn("statement", errors["statements"].partition("\n")[2])
        self.assertEqual(self.relations(), ["kept"])
        self.assert_rows("kept", TOTALS.format("src"))

    def test_only_stream_tables_need_the_extension(self):
        self.sql("DROP EXTENSION pg_trickle")
        self.model("copied", f"select * from {SRC}", "table")
        self.model("report", TOTALS.format(ref("copied")), "view")
        self.model("totals", TOTALS.format(SRC))
        for _ in range(2):
            self.write()
            errors = self.errors("run")
            self.assertEqual(list(errors), ["totals"])
            self.assertIn("run CREATE EXTENSION pg_trickle", errors["totals"])
            self.assert_rows("report", TOTALS.format("src"))
        self.assertEqual(self.relations(), ["copied", "report"])
