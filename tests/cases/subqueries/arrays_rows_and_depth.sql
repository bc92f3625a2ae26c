-- ARRAY subqueries, row comparisons, three-valued results, and references that skip a level.
CREATE TABLE l (a int, b int);
CREATE TABLE r (a int, c int);
INSERT INTO l VALUES (1,1), (1,1), (2,NULL), (NULL,3), (3,2);
INSERT INTO r VALUES (1,2), (2,1), (2,1), (NULL,NULL), (4,3);

-- stream: arrays
SELECT a, ARRAY(SELECT c FROM r WHERE r.a = l.a ORDER BY c) AS cs FROM l;

-- stream: three_valued
SELECT a, b, b IN (SELECT c FROM r) AS found, (a, b) NOT IN (SELECT a, c FROM r) AS absent, (a, b) < ANY (SELECT a, c FROM r) AS below FROM l;

-- stream: division
SELECT a FROM l WHERE NOT EXISTS (SELECT FROM r WHERE r.a = 2 AND NOT EXISTS (SELECT FROM l x WHERE x.a = l.a AND x.b = r.c));

-- stream: only_outer
SELECT a, (SELECT l.b + 1 WHERE l.a > 1) AS next FROM l WHERE EXISTS (SELECT count(*) FROM r WHERE r.a = l.a);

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
