-- Each kind of number as an argument, at the edge of its range.
CREATE TABLE m (id int PRIMARY KEY, k int, s smallint, b bigint, r real, d float8, i interval, c money, day date);
INSERT INTO m VALUES (1,1,32767,9223372036854775807,1.5,0.25,'1 mon',1,'infinity'), (2,1,32767,9223372036854775807,2.5,-8,'-2 days',2,'2024-02-29'),
  (3,2,-32768,-9223372036854775808,NULL,1e10,'3 hours',NULL,'-infinity'), (4,2,NULL,NULL,0.5,NULL,NULL,4,NULL);

-- stream: sums
SELECT k, sum(s) AS s, sum(b) AS b, sum(r) AS r, sum(d) AS d, sum(i) AS i, sum(c) AS c FROM m GROUP BY k;

-- stream: means
SELECT k, avg(s) AS s, avg(b) AS b, avg(r) AS r, avg(d) AS d, avg(i) AS i FROM m GROUP BY k;

-- stream: extremes
SELECT k, min(s) AS s, max(b) AS b, min(r) AS r, max(d) AS d, min(i) AS i, max(day) AS day FROM m GROUP BY k;

-- step
UPDATE m SET k = 2 WHERE id = 1;

-- step
INSERT INTO m SELECT id + 10, k, s, b, r, d, i, c, day FROM m;

-- step
DELETE FROM m WHERE id IN (1, 11, 3, 13);
