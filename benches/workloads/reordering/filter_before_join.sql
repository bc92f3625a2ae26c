-- Customers and orders both change, and a filter on each keeps 1% of its changes.
CREATE TABLE customers (id int PRIMARY KEY, tier int NOT NULL, region int NOT NULL);
CREATE TABLE products (id int PRIMARY KEY, category int NOT NULL);
CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, product int NOT NULL, status int NOT NULL, qty int NOT NULL);
INSERT INTO customers SELECT i, (i % 100 = 33)::int, i % 20 FROM generate_series(0, {rows} / 2) i;
INSERT INTO products SELECT i, i % 25 FROM generate_series(0, {rows} / 2) i;
INSERT INTO orders SELECT i, i::bigint * 7919 % ({rows} / 2), i::bigint * 104729 % ({rows} / 2), (i % 100 = 7)::int, 1 + i % 9 FROM generate_series(1, {rows}) i;
CREATE INDEX ON orders (customer);
CREATE INDEX ON orders (product);

-- stream: result
SELECT o.id, o.qty, c.region, p.category
FROM orders o JOIN customers c ON c.id = o.customer JOIN products p ON p.id = o.product WHERE o.status <> 0 AND c.tier <> 0;

-- step
UPDATE orders SET qty = qty + 1 WHERE id BETWEEN {round} * ({rows} / 20) + 1 AND ({round} + 1) * ({rows} / 20);
UPDATE customers SET region = region + 1 WHERE id BETWEEN {round} * ({rows} / 20) + 1 AND ({round} + 1) * ({rows} / 20);
