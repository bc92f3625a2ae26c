"""No run loses frozen rows, unless a model asks for it."""

from project import SRC, TOTALS, ProjectTest, ref

FROZEN = "grp < 2 -- old groups"


class Frozen(ProjectTest):
    def test_frozen_rows_go_only_when_the_model_says_so(self):
        self.model("staged", f"select * from {SRC}", "view")
        self.model("totals", TOTALS.format(ref("staged")), frozen_where=FROZEN)
        self.model("report", f"select * from {ref('totals')}", "view")
        self.dbt("run")
        self.sql("CREATE TABLE history AS SELECT * FROM src WHERE grp < 2; DELETE FROM src WHERE grp < 2")
        with_history = TOTALS.format("(TABLE src UNION ALL TABLE history) t")

        self.dbt("run", "--full-refresh")
        self.assert_rows("report", with_history)

        self.model("staged", f"select grp, v as amount from {SRC}", "view")
        query = f"select grp, sum(amount) as total from {ref('staged')} group by grp"
        self.model("totals", query)
        self.dbt("run")
        self.assertIn("keeps the condition", self.output)
        self.assert_rows("report", with_history)

        self.model("totals", f"select grp from {ref('staged')} group by grp", frozen_where=FROZEN)
        self.assertIn("has frozen rows", self.errors("run", "--select", "totals")["totals"])
        self.model("totals", query, "table")
        self.assertIn("has frozen rows", self.errors("run", "--select", "totals")["totals"])
        self.assert_rows("report", with_history)

        self.model("totals", query, frozen_where="")
        self.dbt("run")
        self.assert_rows("report", TOTALS.format("src"))

    def test_an_empty_run_neither_freezes_nor_thaws(self):
        self.model("staged", f"select * from {SRC}", "view")
        self.model("on_view", TOTALS.format(ref("staged")), frozen_where=FROZEN)
        self.model("on_source", TOTALS.format(SRC), frozen_where=FROZEN)
        self.model("plain", TOTALS.format(ref("staged")), refresh_mode="DIFFERENTIAL")
        self.dbt("run", "--empty")
        self.assertEqual(self.sql("TABLE marts.on_view UNION TABLE marts.on_source UNION TABLE marts.plain"), [])

        self.dbt("run")
        for name in ("on_view", "on_source", "plain"):
            self.assert_rows(name, TOTALS.format("src"))

        self.dbt("run", "--empty")
        self.assertEqual(self.sql("TABLE marts.plain"), [])
        for name in ("on_view", "on_source"):
            self.assert_rows(name, TOTALS.format("src where grp < 2"))
