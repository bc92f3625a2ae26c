-- Windows under an aggregate, a join, another window and a filter that must stay above them.
CREATE TABLE l (a int, b int);
CREATE TABLE r (a int, c int);
INSERT INTO l VALUES (1,1), (1,1), (2,NULL), (NULL,3), (3,2);
INSERT INTO r VALUES (1,2), (2,1), (2,1), (NULL,NULL), (4,3);

-- stream: islands
SELECT min(a) AS first, max(a) AS last FROM (SELECT a, a - dense_rank() OVER (ORDER BY a) AS island FROM l) t GROUP BY island;

-- stream: zipped
SELECT x.a, y.c FROM (SELECT a, row_number() OVER (ORDER BY a) AS n FROM l) x
FULL JOIN (SELECT c, row_number() OVER (ORDER BY c DESC) AS n FROM r) y USING (n);

-- stream: stacked
SELECT a, sum(step) OVER (ORDER BY a) AS climbed FROM (SELECT a, a - lag(a) OVER (ORDER BY a) AS step FROM l) t;

-- stream: filtered_after
SELECT * FROM (SELECT a, b, count(*) FILTER (WHERE b > 1) OVER (PARTITION BY a) AS n, rank() OVER (ORDER BY b) AS place FROM l) t
WHERE b < 3 AND place <= 4;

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
