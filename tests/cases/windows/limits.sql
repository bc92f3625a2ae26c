-- WITH TIES, OFFSET alone, LIMIT in a branch and per outer row, and a bare ORDER BY.
CREATE TABLE l (a int, b int);
CREATE TABLE r (a int, c int);
INSERT INTO l VALUES (1,1), (1,1), (2,NULL), (NULL,3), (3,2);
INSERT INTO r VALUES (1,2), (2,1), (2,1), (NULL,NULL), (4,3);

-- stream: with_ties
SELECT a, b FROM l ORDER BY a DESC NULLS LAST FETCH FIRST 2 ROWS WITH TIES;

-- stream: offset_alone
SELECT c FROM r ORDER BY c NULLS FIRST OFFSET 2;

-- stream: in_branches
(SELECT a FROM l ORDER BY a LIMIT 2) UNION ALL (SELECT c FROM r ORDER BY c DESC LIMIT 1) ORDER BY 1 LIMIT 2;

-- stream: per_outer_row
SELECT l.a, t.c FROM l LEFT JOIN LATERAL (SELECT c FROM r WHERE r.a <= l.a ORDER BY c LIMIT 2) t ON true;

-- stream: unlimited
SELECT a FROM l ORDER BY b LIMIT ALL;

-- stream: any_rows
SELECT count(*) AS n FROM (SELECT a FROM r LIMIT 2) some_rows;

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
