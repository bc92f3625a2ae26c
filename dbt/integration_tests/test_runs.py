"""Runs in which the stream tables' own models have not changed."""

from project import HOME, SRC, TOTALS, ProjectTest, ref

POSITIVE = "select id, grp, v from {} where v > {}"


def totals_above(least):
    return TOTALS.format(f"src where v > {least}")


class Runs(ProjectTest):
    def test_views_beneath_are_replaced_without_a_recompute(self):
        self.model("staged", POSITIVE.format(SRC, 0), "view")
        self.model("totals", TOTALS.format(ref("staged")))
        self.model("most", f"select max(total) from {ref('totals')}", refresh_mode="IMMEDIATE")
        self.model("report", f"select * from {ref('totals')}", "view")
        self.assertEqual(self.dbt("run")["totals"], "CREATE STREAM TABLE")
        identities = self.identities()

        self.write()
        self.assertEqual(self.dbt("run")["totals"], "REFRESH STREAM TABLE")
        self.assert_rows("report", totals_above(0))

        self.dbt("run", "--select", "staged")
        self.assert_maintained("totals", totals_above(0))
        self.assert_rows("most", f"select max(total) from ({totals_above(0)}) t")
        self.assertEqual(self.recomputes(), {"totals": 1, "most": 1})

        self.model("staged", POSITIVE.format(SRC, 50), "view")
        self.dbt("run", "--select", "staged")
        self.sql("SELECT pgtrickle.refresh_stream_table('marts.totals')")
        self.assert_rows("report", totals_above(50))
        self.assertEqual(self.identities(), identities)

    def test_views_on_views_do_not_take_a_stream_table_with_them(self):
        self.model("staged", POSITIVE.format(SRC, 0), "view")
        self.model("cleaned", f"select * from {ref('staged')}", "view")
        self.model("joined", f"select c.* from {ref('cleaned')} c join {ref('staged')} s using (id)", "view")
        self.model("aside", f"select * from {ref('cleaned')}", "view")
        self.model("totals", TOTALS.format(ref("joined")))
        self.dbt("run")
        identities, relations = self.identities(), self.relations()

        self.write()
        self.dbt("run")
        self.assert_rows("totals", totals_above(0))
        self.assertEqual(self.relations(), relations)
        self.assertEqual(self.recomputes(), {"totals": 1})

        self.model("staged", POSITIVE.format(SRC, 50), "view")
        self.dbt("run", "--select", "staged")
        self.assertIn("The previous version of staged is kept", self.output)
        self.assertNotIn("aside", self.relations())
        self.assert_maintained("totals", totals_above(0))

        self.dbt("run", "--select", "staged+")
        self.assert_maintained("totals", totals_above(50))
        self.assertEqual((self.identities(), self.relations()), (identities, relations))

    def test_tables_and_seeds_beneath_are_followed(self):
        (HOME / "seeds/labels.csv").write_text("grp,label\n1,one\n2,two\n")
        self.model("copied", f"select * from {SRC}", "table")
        self.model("labelled", f"select label, v from {ref('copied')} join {ref('labels')} using (grp)")
        self.dbt("build")
        identities = self.identities()

        self.write()
        (HOME / "seeds/labels.csv").write_text("grp,label\n3,three\n")
        self.dbt("build", "--full-refresh")
        self.assert_rows("labelled", "select 'three', v from src where grp = 3")
        self.assertEqual((self.identities(), self.relations()), (identities, ["copied", "labelled", "labels"]))

    def test_full_refresh_with_four_threads(self):
        modes = {"a": "AUTO", "b": "DIFFERENTIAL", "c": "IMMEDIATE", "d": "AUTO"}
        for name, mode in modes.items():
            self.model(f"staged_{name}", POSITIVE.format(SRC, 0), "view")
            self.model(name, TOTALS.format(ref(f"staged_{name}")), refresh_mode=mode, schedule="0s")
        self.model("wide", " union all ".join(f"table {ref(f'staged_{name}')}" for name in modes), schedule="0s")
        self.model("everything", " union all ".join(f"table {ref(name)}" for name in modes), schedule="0s")
        self.model("spared", TOTALS.format(SRC), full_refresh=False)
        self.dbt("run", "--full-refresh")
        identities, before = self.identities(), self.recomputes()

        self.write()
        self.dbt("run", "--full-refresh")
        self.assert_rows("everything", " union all ".join([totals_above(0)] * 4))
        self.assert_rows("wide", " union all ".join([POSITIVE.format("src", 0)] * 4))
        self.assert_rows("spared", TOTALS.format("src"))
        self.assertEqual({name for name, count in self.recomputes().items() if count == before[name]}, {"spared"})
        self.assertEqual(self.identities(), identities)

    def test_a_run_refreshes_once_even_if_paused(self):
        self.model("paused", TOTALS.format(SRC), schedule="1h")
        self.model("volatile", f"select grp from {SRC} where random() < 2")
        self.dbt("run")
        self.assertIn("will always be recomputed", self.output)
        self.sql("SELECT pgtrickle.pause_stream_table('marts.paused')")
        before = self.recomputes()["volatile"]

        self.write()
        self.dbt("run")
        self.assert_rows("paused", TOTALS.format("src"))
        self.assert_rows("volatile", "select grp from src")
        self.assertEqual(self.recomputes()["volatile"], before + 1)
        self.assertEqual(
            self.column("SELECT status FROM pgtrickle.pgt_status() ORDER BY name"), ["SUSPENDED", "ACTIVE"]
        )
