-- One row in every {stride} changes on both sides of a join under an aggregate.
CREATE TABLE customers (id int PRIMARY KEY, region int NOT NULL);
CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, qty int NOT NULL);
INSERT INTO customers SELECT i, i % 20 FROM generate_series(0, {rows} / 10) i;
INSERT INTO orders SELECT i, i::bigint * 7919 % ({rows} / 10), 1 + i % 9 FROM generate_series(1, {rows}) i;
CREATE INDEX ON orders (customer);

-- stream: result
SELECT c.region, sum(o.qty) AS qty, count(*) AS n FROM orders o JOIN customers c ON c.id = o.customer GROUP BY c.region;

-- step
UPDATE orders SET qty = qty + 1 WHERE (id + {round}) % {stride} = 0;
UPDATE customers SET region = (region + 1) % 20 WHERE (id + {round}) % {stride} = 0;
