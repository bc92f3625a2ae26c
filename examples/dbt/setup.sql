-- The application's tables, which are dbt's sources.
CREATE EXTENSION pg_trickle;

CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (
    id int PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customers,
    placed_on date NOT NULL,
    status text NOT NULL,
    amount numeric(10, 2) NOT NULL
);
CREATE INDEX ON orders (customer_id);

INSERT INTO customers VALUES (1, 'Ada'), (2, 'Grace');
INSERT INTO orders VALUES
    (1, 1, current_date - 40, 'paid', 40),
    (2, 1, current_date - 1, 'paid', 30),
    (3, 2, current_date - 1, 'paid', 25),
    (4, 2, current_date - 1, 'cancelled', 500);
