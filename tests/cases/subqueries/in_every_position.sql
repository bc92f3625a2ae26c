-- Subqueries in HAVING, aggregate arguments, GROUP BY, ON, LIMIT and a window's order.
CREATE TABLE l (a int, b int);
CREATE TABLE r (a int, c int);
INSERT INTO l VALUES (1,1), (1,1), (2,NULL), (NULL,3), (3,2);
INSERT INTO r VALUES (1,2), (2,1), (2,1), (NULL,NULL), (4,3);

-- stream: in_having
SELECT a, count(*) AS n FROM l GROUP BY a HAVING count(*) >= (SELECT count(*) FROM r WHERE r.a = l.a);

-- stream: in_argument
SELECT a, sum((SELECT max(c) FROM r WHERE r.a = l.b)) AS total, count(*) FILTER (WHERE b IN (SELECT c FROM r)) AS n FROM l GROUP BY a;

-- stream: in_key
SELECT EXISTS (SELECT FROM r WHERE r.a = l.a) AS matched, count(*) AS n FROM l GROUP BY 1;

-- stream: in_on
SELECT l.a, r.c FROM l LEFT JOIN r ON r.a = l.a AND r.c >= ALL (SELECT b FROM l x WHERE x.a = r.a);

-- stream: in_limit
SELECT a FROM l ORDER BY a LIMIT (SELECT count(c) FROM r);

-- stream: in_window
SELECT a, rank() OVER (ORDER BY (SELECT count(*) FROM r WHERE r.a = l.a)) AS place FROM l;

-- stream: outer_aggregate
SELECT a, (SELECT count(*) FROM r WHERE r.c <= max(l.b)) AS n FROM l GROUP BY a;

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
