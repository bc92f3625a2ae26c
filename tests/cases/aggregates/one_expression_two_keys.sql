-- A grouping set can hold one of two keys that are the same expression.
CREATE TABLE t (id int PRIMARY KEY, g int);
INSERT INTO t SELECT i, i % 3 FROM generate_series(1, 9) i;

-- stream: twice
SELECT g AS kept, g AS rolled, count(*) AS n FROM t GROUP BY kept, ROLLUP (rolled);

-- stream: condition_as_key
SELECT g > 0 AND id < 8 AS inside, count(*) AS n FROM t GROUP BY 1 HAVING g > 0 AND id < 8;

-- step
UPDATE t SET g = 7 WHERE id < 3;
