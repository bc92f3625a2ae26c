-- Functions in SQL with no volatility declared: defaults, names, strictness, conversions and one another.
CREATE TABLE item (id int PRIMARY KEY, price numeric(8,2), count int, label text);
INSERT INTO item VALUES (1, 1.50, 2, 'a'), (2, NULL, 0, 'B'), (3, 80, NULL, NULL), (4, 19.99, 5, 'b');
CREATE FUNCTION cents(amount numeric, scale int DEFAULT 100) RETURNS bigint LANGUAGE sql AS 'SELECT amount * scale';
CREATE FUNCTION band(numeric) RETURNS text LANGUAGE sql STABLE AS $$SELECT CASE WHEN public.cents($1) < 2000 THEN 'low' ELSE 'high' END$$;
CREATE FUNCTION or_zero(v int) RETURNS int STABLE STRICT RETURN coalesce(v, 0) + 1;
CREATE FUNCTION larger(anyelement, anyelement) RETURNS anyelement LANGUAGE sql AS 'SELECT greatest($1, $2)';
CREATE FUNCTION total(VARIADIC v int[]) RETURNS int LANGUAGE sql AS 'SELECT sum(x) FROM unnest(v) x';
CREATE FUNCTION each(price numeric, count int) RETURNS numeric BEGIN ATOMIC SELECT round(price / count, 2); END;
CREATE FUNCTION shout(i item) RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path = public AS 'SELECT upper(i.label) || band(i.price)';

-- stream: computed
SELECT id, cents(price) AS a, cents(scale => count, amount => price) AS b, or_zero(count), larger(label, 'ab'), total(id, count, 1),
       CASE WHEN count <> 0 THEN each(price, count) END AS each, shout(item), or_zero(or_zero(rank() OVER (ORDER BY id)::int)) AS place
FROM item WHERE band(price) = 'low' OR or_zero(id) > 3;

-- stream: grouped
SELECT band(price), total(length(lower(label)), count(*)::int) AS size, cents(sum(price)), sum(cents(price)) FROM item GROUP BY 1, lower(label);

-- stream: joined
SELECT a.id, b.id AS other, c FROM item a FULL JOIN item b ON or_zero(a.count) = b.id, larger(a.id, b.id) c;

-- step
UPDATE item SET price = price * 20, count = count - 1;

-- step: any
CREATE OR REPLACE FUNCTION cents(amount numeric, scale int DEFAULT 10) RETURNS bigint LANGUAGE sql AS 'SELECT amount * scale + 1';

-- step
INSERT INTO item VALUES (5, 150, 1, 'c');
