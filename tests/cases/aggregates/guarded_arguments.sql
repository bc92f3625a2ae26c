-- A WHERE, FILTER or CASE keeps rows from an expression that would fail on them.
CREATE TABLE m (id int PRIMARY KEY, k int, d int, big int);
INSERT INTO m VALUES (1,1,2,5), (2,1,0,2147483647), (3,2,NULL,1);

-- stream: by_where
SELECT k, sum(100 / d) AS total FROM m WHERE d <> 0 GROUP BY k;

-- stream: by_filter
SELECT k, sum(100 / d) FILTER (WHERE d <> 0) AS total, sum(big * 2) FILTER (WHERE big < 100) AS doubled FROM m GROUP BY k;

-- stream: by_case
SELECT k, sum(CASE WHEN big < 100 THEN big + big END) AS doubled FROM m GROUP BY k;

-- stream: by_having
SELECT k, 100 / sum(d) AS share FROM m GROUP BY k HAVING sum(d) <> 0;

-- step
INSERT INTO m VALUES (4,2,0,2147483647), (5,3,0,2147483647);

-- step
UPDATE m SET d = 2 - d;
