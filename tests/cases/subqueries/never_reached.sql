-- The server drops this subquery unseen, so its error must not refuse the query.
-- option: may-recompute
CREATE TABLE t (id int PRIMARY KEY, v int);
INSERT INTO t VALUES (1, 10), (2, 20);

-- stream: guarded
SELECT id, CASE WHEN false THEN (SELECT 1 / 0) ELSE v END AS v FROM t;

-- step
UPDATE t SET v = 5 WHERE id = 1;
