-- Joins with no condition, an implied one, a constant one, or one that mentions a single side.
CREATE TABLE l (a int, b int);
CREATE TABLE r (a int, c int);
INSERT INTO l VALUES (1,1), (1,1), (2,NULL), (NULL,3), (3,2);
INSERT INTO r VALUES (1,2), (2,1), (2,1), (NULL,NULL), (4,3);

-- stream: crossed
SELECT l.b, r.c FROM l CROSS JOIN r;

-- stream: natural_full
SELECT * FROM l NATURAL FULL JOIN r;

-- stream: never
SELECT l.a, r.c FROM l FULL JOIN r ON false;

-- stream: one_sided
SELECT l.a, r.c, r.one FROM l LEFT JOIN (SELECT *, 1 AS one FROM r) r ON l.b > 1;

-- stream: nulls_match
SELECT l.b, r.c FROM l RIGHT JOIN r ON l.a IS NOT DISTINCT FROM r.a OR l.b = r.c;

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
