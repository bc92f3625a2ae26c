-- A grouping set can hold one of two keys that are the same expression.
CREATE TABLE t (id int PRIMARY KEY, g int);
INSERT INTO t SELECT i, i % 3 FROM generate_series(1, 9) i;

-- stream: twice
SELECT g AS kept, g AS rolled, count(*) AS n FROM t GROUP BY kept, ROLLUP (rolled);

-- step
UPDATE t SET g = 7 WHERE id < 3;
