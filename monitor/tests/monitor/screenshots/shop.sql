-- Three stream tables, and a load that rises and falls.
CREATE TABLE customers (id int PRIMARY KEY, region int NOT NULL);
CREATE TABLE orders (id bigserial PRIMARY KEY, customer int NOT NULL, amount int NOT NULL);
CREATE INDEX ON orders (customer);
INSERT INTO customers SELECT i, i % 40 FROM generate_series(0, 4999) i;
INSERT INTO orders (customer, amount) SELECT i % 5000, i % 97 FROM generate_series(1, 20000) i;
ANALYZE customers, orders;

SELECT pgtrickle.create_stream_table('customer_totals',
    'SELECT customer, count(*) AS orders, sum(amount) AS total FROM orders GROUP BY customer', '1s');
SELECT pgtrickle.create_stream_table('region_sales',
    'SELECT region, count(*) AS orders, sum(amount) AS total
     FROM orders JOIN customers ON customers.id = customer WHERE amount > 0 GROUP BY region', '1s');
SELECT pgtrickle.create_stream_table('top_customers',
    'SELECT customer, total FROM customer_totals ORDER BY total DESC, customer LIMIT 20', '5s');

CREATE PROCEDURE trade() LANGUAGE sql AS $$
    INSERT INTO orders (customer, amount)
    SELECT floor(random() * 5000), random() * 100
    FROM generate_series(1, (4 + 3 * sin(extract(epoch FROM now()) / 15))::int);
$$;
