-- More changed groups than work_mem holds.
-- option: no-churn
SET work_mem = '64kB';
CREATE TABLE m (id int PRIMARY KEY, k text, v int);

-- stream: result
SELECT k, count(*) AS n, sum(v) AS total, min(v) AS low FROM m GROUP BY k;

-- step
INSERT INTO m SELECT g, md5((g % 2500)::text), g FROM generate_series(1, 5000) g;

-- step
UPDATE m SET v = v + 1 WHERE id <= 2500;
DELETE FROM m WHERE id % 3 = 0;
