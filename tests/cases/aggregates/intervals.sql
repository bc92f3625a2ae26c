-- Sums and averages of intervals keep months, days and time apart. Infinities came with PostgreSQL 17.
-- option: exact no-churn
CREATE TABLE t (id int PRIMARY KEY, g int, span interval);
INSERT INTO t SELECT i, i % 3, make_interval(months => i % 2, days => 5 - i, secs => i * 1000.000001) FROM generate_series(1, 12) i;
INSERT INTO t VALUES (13, 7, NULL);

-- stream: spans
SELECT g, sum(span)::text AS total, avg(span)::text AS mean, sum(span) FILTER (WHERE id > 6) AS late FROM t GROUP BY g;

-- step
UPDATE t SET span = -span, g = g + 1 WHERE id IN (2, 9);
DELETE FROM t WHERE id = 4;

-- step
UPDATE t SET span = (CASE id WHEN 1 THEN 'infinity' ELSE '-infinity' END)::interval
WHERE id IN (1, 3) AND current_setting('server_version_num')::int >= 170000;

-- step
UPDATE t SET span = CASE WHEN g = 1 THEN interval '1 day' END WHERE g < 2;
