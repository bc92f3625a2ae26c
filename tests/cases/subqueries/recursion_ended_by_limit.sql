-- option: may-recompute
-- Only the LIMIT ends this recursion.
CREATE TABLE t (id int PRIMARY KEY, v int);
INSERT INTO t VALUES (1, 10), (2, 20);

-- stream: endless
WITH RECURSIVE n(i) AS (SELECT max(v)::bigint FROM t UNION ALL SELECT i + 1 FROM n) SELECT i FROM n LIMIT 5;

-- step
INSERT INTO t VALUES (3, 30);
