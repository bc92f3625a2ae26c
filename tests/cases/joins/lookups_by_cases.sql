-- Conditions that are split into several lookups, of which a pair of rows can satisfy more than one.
CREATE TABLE l (a int, b int, list int[]);
CREATE TABLE r (x int, y int);
CREATE INDEX ON r (x);
CREATE INDEX ON r (y);
INSERT INTO l VALUES (1, 1, '{1, 2}'), (1, 1, '{1, 2}'), (NULL, 2, '{NULL, 3}'), (2, NULL, '{}'), (NULL, NULL, NULL), (3, 4, '{{4}, {4}}');
INSERT INTO r VALUES (1, 1), (1, 2), (NULL, 2), (NULL, NULL), (4, 3), (4, 3);

-- stream: either
SELECT a, b, x, y FROM l LEFT JOIN r ON a = x OR b = y AND x > 0;

-- stream: null_safe
SELECT a, b, x, y FROM l LEFT JOIN r ON a IS NOT DISTINCT FROM x AND b IS NOT DISTINCT FROM y;

-- stream: coalesced
SELECT a, b, x, y FROM l FULL JOIN r ON coalesce(a, b) = coalesce(x, y, 0);

-- stream: listed
SELECT a, b, EXISTS (SELECT FROM r WHERE x IN (a, b, a + 1)) AS found, (SELECT sum(y) FROM r WHERE x = ANY (list)) AS total,
       (SELECT count(*) FROM r WHERE y IN (a - 1, b)) AS near
FROM l;

-- stream: between_bounds
SELECT a, b, x FROM l LEFT JOIN r ON a >= y AND a < x;

-- stream: another
SELECT a, b, EXISTS (SELECT FROM r WHERE x = a AND y <> b) AS other, EXISTS (SELECT FROM r WHERE x = a AND y > b) AS later,
       (a, b) IN (SELECT x, y FROM r) AS listed
FROM l;

-- stream: above_the_mean
SELECT x, sum(y * 1e31) AS huge, sum(y * 1e-12) AS tiny FROM r GROUP BY x
HAVING sum(y * 1e31) > (SELECT avg(a) * 1e31 FROM l) AND (SELECT sum(b) * 1e-12 FROM l) >= sum(y * 1e-12);

-- step
DELETE FROM r WHERE x = 1;
INSERT INTO l VALUES (4, 3, '{4}');

-- step
DELETE FROM r WHERE x IS NULL;
INSERT INTO r VALUES (2, 2), (3, 1), (1, 1);
UPDATE l SET b = 2 WHERE a = 1;
