"""A dbt project and a database for each test, on the server that PGHOST, PGPORT and PGUSER name.

dbt runs as a role that is no superuser and owns no source. It runs in this process, and all tests use the same
directory and database name, so that it parses its own macros only once.
"""

import atexit
import json
import os
import shutil
import tempfile
import unittest
from collections import Counter
from contextlib import closing
from pathlib import Path

import psycopg2
from dbt.cli.main import dbtRunner

PACKAGE = Path(__file__).resolve().parents[1]
HOME = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, HOME)
DATABASE = f"dbt_test_{os.getpid()}"
ROLES = ("dbt_analyst", "dbt_reader", "dbt_auditor")

FIXTURE = """
CREATE EXTENSION pg_trickle;
CREATE TABLE src (id serial PRIMARY KEY, grp int, v int);
INSERT INTO src (grp, v) SELECT g % 5, g FROM generate_series(1, 100) g;
GRANT SELECT, TRIGGER ON src TO dbt_analyst;
"""
WRITE = """
INSERT INTO src (grp, v) SELECT g, 7 * g FROM generate_series(3, 6) g;
UPDATE src SET v = v + 1 WHERE id % 10 = 0;
DELETE FROM src WHERE id = (SELECT min(id) FROM src);
"""
SOURCES = [{"name": "app", "schema": "public", "tables": [{"name": "src"}]}]

SRC = "{{ source('app', 'src') }}"
TOTALS = "select grp, sum(v) as total from {} group by grp"


def ref(model):
    return f"{{{{ ref('{model}') }}}}"


def connect(database):
    connection = psycopg2.connect(dbname=database)
    connection.autocommit = True
    return connection


def administer(*statements):
    with closing(connect("postgres")) as connection:
        for statement in statements:
            connection.cursor().execute(statement)


def write_yaml(path, content):
    """JSON is YAML."""
    (HOME / path).write_text(json.dumps(content))


class ProjectTest(unittest.TestCase):
    def setUp(self):
        administer(
            *(f"CREATE ROLE {role} LOGIN" for role in ROLES),
            f"CREATE DATABASE {DATABASE}",
            f"GRANT CREATE ON DATABASE {DATABASE} TO dbt_analyst",
        )
        self.addCleanup(administer, f"DROP DATABASE {DATABASE} (FORCE)", f"DROP ROLE {', '.join(ROLES)}")
        self.connection = connect(DATABASE)
        self.addCleanup(self.connection.close)
        self.sql(FIXTURE)

        for directory in ("models", "seeds"):
            shutil.rmtree(HOME / directory, ignore_errors=True)
            (HOME / directory).mkdir()
        self.profile()
        self.properties()
        if not (HOME / "dbt_packages").exists():
            flags = {"send_anonymous_usage_stats": False}
            write_yaml("dbt_project.yml", {"name": "shop", "profile": "shop", "flags": flags})
            write_yaml("packages.yml", {"packages": [{"local": str(PACKAGE)}]})
            self.dbt("deps")

    def profile(self, **settings):
        server = {"type": "postgres", "host": os.environ["PGHOST"], "port": int(os.environ["PGPORT"])}
        target = {"user": "dbt_analyst", "password": "", "dbname": DATABASE, "schema": "marts", "threads": 4}
        write_yaml("profiles.yml", {"shop": {"target": "dev", "outputs": {"dev": server | target | settings}}})

    def properties(self, **sections):
        write_yaml("models/schema.yml", {"version": 2, "sources": SOURCES, **sections})

    def model(self, name, query, materialized="stream_table", **config):
        """Unless the test says otherwise, only dbt refreshes it."""
        defaults = {"schedule": "manual"} if materialized == "stream_table" else {}
        config = {"materialized": materialized, **defaults, **config}
        arguments = ", ".join(f"{key}={value!r}" for key, value in config.items() if value is not None)
        (HOME / "models" / f"{name}.sql").write_text(f"{{{{ config({arguments}) }}}}\n{query}")

    def invoke(self, *arguments):
        """Returns dbt's outcome, and leaves what it would have printed in `self.output`."""
        events = []
        places = ["--project-dir", str(HOME), "--profiles-dir", str(HOME)]
        quietly = ["--log-level", "none", "--log-level-file", "none", "--no-use-colors"]
        outcome = dbtRunner(callbacks=[events.append]).invoke([*arguments, *places, *quietly])
        self.output = "\n".join(event.info.msg for event in events if event.info.level != "debug")
        return outcome

    def dbt(self, *arguments):
        """Returns the message of each model, test and seed, by its name."""
        outcome = self.invoke(*arguments)
        self.assertTrue(outcome.success, f"{outcome.exception or ''}\n{self.output}")
        return {result.node.name: result.message for result in getattr(outcome.result, "results", None) or []}

    def errors(self, *arguments):
        """Returns the error of each model that fails, by its name."""
        outcome = self.invoke(*arguments)
        self.assertIsNone(outcome.exception)
        return {result.node.name: result.message for result in outcome.result.results if result.status == "error"}

    def sql(self, statement, *parameters):
        with self.connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def column(self, query, *parameters):
        return [value for (value,) in self.sql(query, *parameters)]

    def write(self):
        self.sql(WRITE)

    def assert_rows(self, relation, query):
        wanted = self.sql(query)
        self.assertTrue(wanted, "the test expects no rows")
        self.assertEqual(Counter(self.sql(f"TABLE marts.{relation}")), Counter(wanted), relation)

    def assert_maintained(self, relation, query):
        """It has the query's rows, and does again after a write and a refresh without dbt."""
        self.assert_rows(relation, query)
        self.write()
        self.sql("SELECT pgtrickle.refresh_stream_table(%s)", f"marts.{relation}")
        self.assert_rows(relation, query)

    def identities(self):
        return dict(self.sql("SELECT pgt_name, pgt_relid FROM pgtrickle.pgt_stream_tables"))

    def recomputes(self):
        """How often each stream table has been computed afresh, its first fill included."""
        return dict(
            self.sql("""
                SELECT pgt_name, count(*) FILTER (WHERE action = 'FULL')
                FROM pgtrickle.pgt_stream_tables, pgtrickle.get_refresh_history(pgt_relid::regclass::text, 1000)
                GROUP BY 1""")
        )

    def relations(self):
        return self.column("SELECT table_name FROM information_schema.tables WHERE table_schema = 'marts' ORDER BY 1")
