-- New orders, one for every 200 customers, look up scattered rows of a wide table.
CREATE TABLE customers (id int PRIMARY KEY, region int NOT NULL, notes text);
CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, qty int NOT NULL);
INSERT INTO customers SELECT i, i % 20, repeat(md5(i::text), 10) FROM generate_series(0, {rows}) i;
INSERT INTO orders SELECT i, i::bigint * 104729 % {rows}, 1 + i % 9 FROM generate_series(1, {rows} / 10) i;
CREATE INDEX ON orders (customer);

-- stream: result
SELECT c.region, sum(o.qty) AS qty, count(*) AS n FROM orders o JOIN customers c ON c.id = o.customer GROUP BY c.region;

-- step
INSERT INTO orders SELECT i, i::bigint * 104729 % {rows}, 1
FROM generate_series({rows} / 10 + {round} * ({rows} / 200) + 1, {rows} / 10 + ({round} + 1) * ({rows} / 200)) i;
