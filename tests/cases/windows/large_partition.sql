-- Scattered changes in a partition that is larger than work_mem and spans many index pages.
-- option: no-churn
SET work_mem = '64kB';
CREATE TABLE m (id int PRIMARY KEY, at int, v int);
INSERT INTO m SELECT g, g / 2 * 10, g % 17 FROM generate_series(1, 2000) g;

-- stream: result
SELECT id, row_number() OVER w AS n, lead(v, 3) OVER w AS later, sum(v) OVER w AS running,
       min(v) OVER (w ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING) AS low, dense_rank() OVER (ORDER BY at) AS place,
       sum(v) OVER (ORDER BY at RANGE 500 PRECEDING) AS recent
FROM m WINDOW w AS (ORDER BY at, id);

-- step
UPDATE m SET at = at + 25 WHERE id % 400 = 0;

-- step
UPDATE m SET v = v + CASE id WHEN 300 THEN 5 ELSE -5 END WHERE id IN (300, 700);
INSERT INTO m VALUES (3000, 15005, 1), (3001, 9005, 0);
DELETE FROM m WHERE id = 1900;

-- step
DELETE FROM m WHERE id < 1200;
