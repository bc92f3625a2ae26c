-- Aggregates that are taken before the join: padding, empty groups, copies, and rows that the join drops.
CREATE TABLE tenant (id int, plan text, seats int);
CREATE TABLE sale (id int PRIMARY KEY, tenant int, total numeric(8,2), parts int, took interval, share float8);
CREATE TABLE line (sale int, quantity int);
CREATE TABLE rate (plan text, rate numeric);
INSERT INTO rate VALUES ('free', 0), ('team', 1.105);
INSERT INTO tenant VALUES (1, 'free', 2), (2, 'team', NULL), (2, 'team', NULL), (3, 'team', 5), (NULL, 'free', 1);
INSERT INTO sale SELECT g, (ARRAY[1, 2, NULL, 7])[1 + g % 4], nullif(g % 6, 0) * 1.25, CASE WHEN g % 4 < 2 THEN g ELSE 0 END, g * interval '1 hour', g / 8.0
FROM generate_series(1, 16) g;
INSERT INTO line SELECT g % 9, nullif(g % 4, 0) FROM generate_series(1, 20) g;

-- stream: by_plan
SELECT t.plan, count(*) AS n, sum(s.total) AS total, avg(s.total) AS mean, avg(s.took) AS took, avg(s.share) AS share, bit_xor(s.parts) AS odd,
       sum(t.seats) AS seats, count(t.seats) AS seated, avg(t.seats) AS usual, min(t.seats) AS least, sum(100 / s.parts) AS guarded
FROM tenant t JOIN sale s ON s.tenant = t.id GROUP BY t.plan;

-- stream: padded
SELECT t.id, s.parts IS NULL AS lacks, count(*) AS n, count(s.id) AS sales, max(s.total) AS most, sum(coalesce(s.parts, 3)) AS parts,
       count(*) FILTER (WHERE s.total > 2) AS large
FROM tenant t LEFT JOIN sale s ON s.tenant = t.id GROUP BY 1, 2;

-- stream: chained
WITH sold AS (SELECT t.plan, s.total, l.quantity FROM tenant t LEFT JOIN sale s ON s.tenant = t.id LEFT JOIN line l ON l.sale = s.id)
SELECT plan, count(*) AS n, sum(total) AS total, sum(quantity * total) AS worth FROM sold GROUP BY ROLLUP (plan);

-- stream: factored
SELECT sum(s.total * t.seats) AS scaled, avg(t.seats * s.parts * 2) AS mean, max(s.total * t.seats) AS most, sum(s.total * r.rate) AS converted,
       count(s.total) FILTER (WHERE t.plan = 'team') AS chosen, min(s.took) FILTER (WHERE t.seats > 1) AS quickest,
       sum(CASE WHEN s.parts > 4 THEN t.seats WHEN t.plan = 'free' THEN s.total * t.seats ELSE 1 END) AS mixed
FROM tenant t JOIN rate r USING (plan) FULL JOIN sale s ON s.tenant = t.id;

-- stream: scaled
SELECT t.plan, sum(s.total * t.seats) AS scaled, avg(t.seats * s.parts) AS mean, count(s.total) FILTER (WHERE t.seats > 2) AS chosen,
       sum(CASE WHEN s.parts > 4 THEN t.seats WHEN t.plan = 'free' THEN s.total * t.seats ELSE 1 END) AS mixed
FROM tenant t FULL JOIN sale s ON s.tenant = t.id GROUP BY 1;

-- stream: named_afterwards
SELECT s.id, s.total, s.took, count(DISTINCT l.quantity) AS sizes, percentile_cont(0.5) WITHIN GROUP (ORDER BY l.quantity) AS median
FROM line l LEFT JOIN sale s ON l.sale = s.id GROUP BY s.id;

-- stream: dearest
SELECT id FROM sale s WHERE total = (SELECT max(total) FROM sale WHERE tenant = s.tenant);

-- stream: counters
SELECT t.id, (SELECT count(*) FROM sale s WHERE s.tenant = t.id) AS n, (SELECT sum(100 / parts) FROM sale s WHERE s.tenant = t.id) AS guarded,
       (SELECT coalesce(max(total), 0) + t.seats FROM sale s WHERE s.tenant = t.id HAVING count(*) <> 1) AS mixed, best.id AS best
FROM tenant t LEFT JOIN LATERAL (SELECT id FROM sale s WHERE s.tenant = t.id ORDER BY total DESC NULLS LAST, id LIMIT 2) best ON true;

-- step
UPDATE tenant SET plan = 'team', seats = 4 WHERE id = 1;
DELETE FROM sale WHERE tenant = 2;

-- step
INSERT INTO sale VALUES (30, 3, NULL, 1, NULL, NULL), (31, 8, 1, 0, '1 day', 1);
DELETE FROM tenant WHERE id = 1;

-- step
DELETE FROM tenant;
