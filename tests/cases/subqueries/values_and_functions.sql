-- VALUES, and set-returning functions in FROM and in the select list.
CREATE TABLE l (a int, b int);
CREATE TABLE r (a int, c int);
INSERT INTO l VALUES (1,1), (1,1), (2,NULL), (NULL,3), (3,2);
INSERT INTO r VALUES (1,2), (2,1), (2,1), (NULL,NULL), (4,3);

-- stream: named
SELECT v.name, count(l.a) AS n FROM (VALUES (1, 'one'), (2, 'two'), (NULL, 'none')) v (a, name) LEFT JOIN l USING (a) GROUP BY 1;

-- stream: unpivoted
SELECT v.* FROM l, LATERAL (VALUES ('a', a), ('b', b)) v (name, value);

-- stream: in_step
SELECT generate_series(1, a) AS x, unnest(ARRAY[b, b]) AS y FROM l;

-- stream: rows_from
SELECT l.a, f.* FROM l LEFT JOIN ROWS FROM (generate_series(2, a), generate_series(3, b)) WITH ORDINALITY f (x, y, n) ON true;

-- stream: over_groups
SELECT a, generate_series(1, count(*)) AS n FROM r GROUP BY a;

-- step
INSERT INTO l VALUES (4,1), (2,2);
DELETE FROM r WHERE a = 1;

-- step
UPDATE l SET a = b, b = a;
UPDATE r SET c = c + 1 WHERE a = 2;

-- step
DELETE FROM r;

-- step
INSERT INTO r VALUES (1,1), (1,NULL), (3,2);
DELETE FROM l WHERE a = 2;
