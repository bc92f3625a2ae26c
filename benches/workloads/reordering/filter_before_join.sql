-- A filter written after two joins keeps 1% of the 50,000 changed facts.
CREATE TABLE customers (id int PRIMARY KEY, region int NOT NULL);
CREATE TABLE products (id int PRIMARY KEY, category int NOT NULL);
CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, product int NOT NULL, status int NOT NULL, qty int NOT NULL);
INSERT INTO customers SELECT i, i % 20 FROM generate_series(0, {rows} / 2) i;
INSERT INTO products SELECT i, i % 25 FROM generate_series(0, {rows} / 2) i;
INSERT INTO orders SELECT i, i::bigint * 7919 % ({rows} / 2), i::bigint * 104729 % ({rows} / 2), i % 100, 1 + i % 9 FROM generate_series(1, {rows}) i;
CREATE INDEX ON orders (customer);
CREATE INDEX ON orders (product);

-- stream: result
SELECT o.id, o.qty, c.region, p.category
FROM orders o LEFT JOIN customers c ON c.id = o.customer LEFT JOIN products p ON p.id = o.product WHERE o.status = 7;

-- step
UPDATE orders SET qty = qty + 1 WHERE id BETWEEN {round} * ({rows} / 20) + 1 AND ({round} + 1) * ({rows} / 20);
