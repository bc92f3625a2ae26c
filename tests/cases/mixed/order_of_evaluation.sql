-- Results that depend on the order in which the server expands sets, limits rows and feeds windows.
CREATE TABLE t (id int PRIMARY KEY, g int, v int);
INSERT INTO t SELECT i, i % 3, i * 7 % 5 FROM generate_series(1, 12) i;

-- stream: sets_after_distinct_on
SELECT DISTINCT ON (g) g, id, generate_series(1, 3) AS n FROM t ORDER BY g, id DESC;

-- stream: sets_before_distinct_on
SELECT DISTINCT ON (g) g, id, generate_series(1, 3) AS n FROM t ORDER BY g, id DESC, n DESC;

-- stream: running_over_sorted
SELECT id, sum(v) OVER (ROWS UNBOUNDED PRECEDING) AS running FROM (SELECT * FROM t ORDER BY id DESC) s;

-- stream: ends_of_sorted
SELECT id, first_value(id) OVER () AS low, last_value(id) OVER () AS high, count(*) OVER () AS n,
       ntile(3) OVER () AS third
FROM (SELECT * FROM t ORDER BY v, id) s;

-- stream: numbered_constants
SELECT t.id, c.name FROM t
JOIN (SELECT row_number() OVER () AS n, name FROM unnest(ARRAY['c', 'a', 'd', 'b']) name) c ON c.n = t.v;

-- stream: first_constants
SELECT id FROM t WHERE id IN (SELECT generate_series(1, 1000000000000) LIMIT 5);

-- stream: offset_by_row
SELECT id, (SELECT generate_series(1, 3) LIMIT 1 OFFSET abs(t.g)) AS n FROM t;

-- step
UPDATE t SET g = 5, v = v + 1 WHERE id IN (2, 12);
DELETE FROM t WHERE id = 3;

-- step
INSERT INTO t VALUES (13, 1, 2), (0, NULL, NULL);
