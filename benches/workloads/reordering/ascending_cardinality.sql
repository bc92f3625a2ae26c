-- The join that multiplies each changed order by 100 is written before the one that keeps 1%.
CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, product int NOT NULL, qty int NOT NULL);
CREATE TABLE visits (id int PRIMARY KEY, customer int NOT NULL, seconds int NOT NULL);
CREATE TABLE recalled (product int PRIMARY KEY);
INSERT INTO orders SELECT i, i::bigint * 7919 % ({rows} / 100), i % 1000, 1 + i % 9 FROM generate_series(1, {rows}) i;
INSERT INTO visits SELECT i, i % ({rows} / 100), i % 60 FROM generate_series(1, {rows}) i;
INSERT INTO recalled SELECT i * 100 FROM generate_series(0, 9) i;
CREATE INDEX ON orders (customer);
CREATE INDEX ON orders (product);
CREATE INDEX ON visits (customer);

-- stream: result
SELECT r.product, sum(o.qty * v.seconds) AS exposure
FROM orders o JOIN visits v ON v.customer = o.customer JOIN recalled r ON r.product = o.product GROUP BY r.product;

-- step
UPDATE orders SET qty = qty + 1 WHERE id BETWEEN {round} * 2000 + 1 AND {round} * 2000 + 2000;
