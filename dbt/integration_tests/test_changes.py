"""Models that are edited between runs."""

from itertools import permutations

from project import SRC, TOTALS, ProjectTest, ref

OPTIONS = "SELECT schedule, refresh_mode, diamond_consistency FROM pgtrickle.pgt_stream_tables"


class Changes(ProjectTest):
    def test_configs_change_and_return_to_their_defaults(self):
        self.model("totals", TOTALS.format(SRC), schedule="5m", refresh_mode="differential", diamond_consistency="none")
        self.dbt("run")
        self.assertEqual(self.sql(OPTIONS), [("5m", "DIFFERENTIAL", "none")])

        self.model("totals", "-- Only a comment is new.\n" + TOTALS.format(SRC), schedule=None)
        self.write()
        self.dbt("run")
        self.assertEqual(self.sql(OPTIONS), [("calculated", "AUTO", "atomic")])
        self.assert_rows("totals", TOTALS.format("src"))
        self.assertEqual(self.recomputes(), {"totals": 1})

    def test_queries_change_in_place(self):
        chains = ("added", "retyped", "dropped")
        for name in chains:
            self.model(name, f"select id, grp, v from {SRC}")
        self.model("on_added", f"select id, v from {ref('added')}")
        self.model("on_retyped", f"select id, v from {ref('retyped')}")
        self.model("on_dropped", f"select * from {ref('dropped')}", "view")
        self.dbt("run")
        identities = self.identities()

        self.model("added", f"select id, grp, v, -v as minus from {SRC} where v > 9")
        self.model("retyped", f"select id, grp, v + 0.5 as v from {SRC}")
        self.model("dropped", f"select id, v::text from {SRC}")
        self.assertEqual(self.dbt("run")["added"], "REPLACE STREAM TABLE")
        self.assert_rows("added", "select id, grp, v, -v from src where v > 9")
        self.assert_rows("on_dropped", "select id, v::text from src")
        self.assert_rows("on_retyped", "select id, v + 0.5 from src")
        self.assert_maintained("on_added", "select id, v from src where v > 9")
        self.assertEqual(self.identities(), identities)

    def test_a_column_changes_all_along_a_chain(self):
        def chain(column, value):
            self.model("staged", f"select id, {value} as {column} from {SRC}", "view")
            self.model("first", f"select id, {column} from {ref('staged')}", indexes=[{"columns": ["id"]}])
            self.model("between", f"select * from {ref('first')}", "view")
            self.model("second", f"select id, {column} from {ref('between')}")
            self.model("third", f"select id, {column} from {ref('second')}")
            self.model("report", f"select * from {ref('third')}", "view")
            self.dbt("run")
            self.assert_rows("report", f"select id, {value} from src")
            self.assertEqual(self.relations(), ["between", "first", "report", "second", "staged", "third"])

        chain("v", "v")
        last = self.identities()["third"]
        chain("amount", "v")
        chain("amount", "v / 4.0")
        self.assert_maintained("third", "select id, v / 4.0 from src")
        self.assertEqual(self.identities()["third"], last)

    def test_full_refresh_passes_a_type_that_a_reader_refuses(self):
        self.model("first", f"select id, v from {SRC}")
        self.model("second", f"select sum(v) as total from {ref('first')}")
        self.model("later", TOTALS.format(SRC))
        self.dbt("run")

        self.model("first", f"select id, v::text from {SRC}")
        self.model("second", f"select sum(v::int) as total from {ref('first')}")
        self.assertIn("marts.second", self.errors("run", "--select", "first")["first"])
        self.model("later", TOTALS.format(SRC), "incremental")
        self.dbt("run", "--full-refresh")
        self.assert_rows("later", TOTALS.format("src"))
        self.assert_maintained("second", "select sum(v) from src")
        self.assertCountEqual(self.identities(), ["first", "second"])

    def test_materializations_change_in_every_direction(self):
        kinds = {"stream_table": ("r", True), "table": ("r", False), "view": ("v", False)}
        changes = {f"{old}_to_{new}": (old, new) for old, new in permutations(kinds, 2) if "stream_table" in (old, new)}
        self.model("above", " union all ".join(f"table {ref(name)}" for name in changes))
        identities = []
        for step in (0, 1):
            for name, change in changes.items():
                self.model(name, TOTALS.format(SRC), change[step])
            self.write()
            self.dbt("run")
            identities.append(self.identities()["above"])
            self.assert_rows("above", " union all ".join([TOTALS.format("src")] * 4))
            for name, change in changes.items():
                [kind] = self.column("SELECT relkind FROM pg_class WHERE oid = %s::regclass", f"marts.{name}")
                self.assertEqual((kind, name in self.identities()), kinds[change[step]], name)
        self.assertEqual(identities[0], identities[1])
        self.assertEqual(self.relations(), sorted(["above", *changes]))
        self.assert_maintained("table_to_stream_table", TOTALS.format("src"))

    def test_a_failed_change_leaves_the_old_model_working(self):
        self.model("streamed", TOTALS.format(SRC))
        self.model("copied", TOTALS.format(SRC), "table")
        self.dbt("run")

        for name in ("streamed", "copied"):
            self.model(name, f"select grp, sum(v / (id - 50)) as total from {SRC} group by grp")
        errors = self.errors("run")
        self.assertIn("division by zero", errors["streamed"])
        self.assertIn("division by zero", errors["copied"])
        self.assert_rows("copied", TOTALS.format("src"))
        self.assert_maintained("streamed", TOTALS.format("src"))

        for name in ("streamed", "copied"):
            self.model(name, f"select grp, sum(-v) as total from {SRC} group by grp")
        self.dbt("run")
        self.assert_rows("streamed", "select grp, sum(-v) from src group by grp")
        self.assert_maintained("copied", "select grp, sum(-v) from src group by grp")
