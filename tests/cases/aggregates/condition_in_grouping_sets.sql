-- What this HAVING sees of the key differs between versions of the server. Before 18 it is recomputed.
-- option: may-recompute no-churn
CREATE TABLE t (id int PRIMARY KEY, g int);
INSERT INTO t SELECT i, i % 3 FROM generate_series(1, 9) i;

-- stream: rolled
SELECT g > 0 AND id < 8 AS inside, count(*) AS n FROM t GROUP BY ROLLUP (g > 0 AND id < 8) HAVING g > 0 AND id < 8;

-- step
INSERT INTO t VALUES (-1, 1);
