-- The join that multiplies each changed order by 100 is written first, and the one that keeps 1% of
-- them last. There are more inputs than the server's planner orders by itself. A variance is not
-- aggregated before a join, which would put the last one first under either setting.
CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, product int NOT NULL, qty int NOT NULL);
CREATE TABLE visits (id int PRIMARY KEY, customer int NOT NULL, seconds int NOT NULL);
CREATE TABLE recalled (product int PRIMARY KEY);
CREATE TABLE rates (id int PRIMARY KEY, rate int NOT NULL);
INSERT INTO orders SELECT i, i::bigint * 7919 % ({rows} / 100), i % 1000, 1 + i % 9 FROM generate_series(1, {rows}) i;
INSERT INTO visits SELECT i, i % ({rows} / 100), i % 60 FROM generate_series(1, {rows}) i;
INSERT INTO recalled SELECT i * 100 FROM generate_series(0, 9) i;
INSERT INTO rates SELECT i, i * 7 % 100 FROM generate_series(0, 99) i;
CREATE INDEX ON orders (customer);
CREATE INDEX ON orders (product);
CREATE INDEX ON visits (customer);

-- stream: result
SELECT r.product, variance(o.qty * v.seconds * r6.rate) AS spread
FROM orders o JOIN visits v ON v.customer = o.customer
JOIN rates r1 ON r1.id = v.seconds JOIN rates r2 ON r2.id = r1.rate JOIN rates r3 ON r3.id = r2.rate
JOIN rates r4 ON r4.id = r3.rate JOIN rates r5 ON r5.id = r4.rate JOIN rates r6 ON r6.id = r5.rate
JOIN recalled r ON r.product = o.product GROUP BY r.product;

-- step
UPDATE orders SET qty = qty + 1 WHERE id BETWEEN {round} * 2000 + 1 AND {round} * 2000 + 2000;
