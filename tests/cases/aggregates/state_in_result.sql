-- option: exact
-- Groups move between those whose row tells their state and those that need more.
CREATE TABLE t (id int PRIMARY KEY, g int, name text, v int, price numeric);
INSERT INTO t VALUES (1, 1, 'a', 5, 1.50), (2, 1, 'a', 7, 2.50), (3, 2, 'b', 1, 3), (4, NULL, NULL, 2, 1.0);

-- stream: by_number
SELECT count(*) AS n, avg(v) AS mean, g, sum(v) AS total, sum(price) AS cost FROM t GROUP BY g;

-- stream: by_name
SELECT sum(price) AS cost, name, count(v) AS n, g FROM t GROUP BY g, name;

-- step
INSERT INTO t VALUES (5, 1, 'a', NULL, NULL), (6, 2, 'b', 0, 0.125), (7, 3, 'c', NULL, 'NaN');

-- step
DELETE FROM t WHERE id IN (1, 6);
UPDATE t SET price = 1 WHERE id = 7;

-- step
DELETE FROM t WHERE id IN (2, 4);

-- step
UPDATE t SET v = 4, price = 0.00 WHERE id IN (5, 7);

-- step
DELETE FROM t;
