-- Deletes take more of a group's least and greatest values than any list of runners-up holds.
CREATE TABLE m (id int PRIMARY KEY, k int, v int);
INSERT INTO m SELECT g, nullif(g % 3, 0), g / 6 FROM generate_series(1, 900) g;

-- stream: result
SELECT k, min(v) AS low, max(v) AS high, min(v) FILTER (WHERE v % 2 = 1) AS odd FROM m GROUP BY k;

-- step
DELETE FROM m WHERE v < 60 OR v > 120;

-- step
INSERT INTO m VALUES (1001, 1, 100), (1002, NULL, 0);
DELETE FROM m WHERE v BETWEEN 60 AND 99;

-- step
UPDATE m SET v = NULL WHERE k = 2;

-- step
UPDATE m SET v = -v;
