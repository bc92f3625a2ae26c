-- Functions that read tables or return sets, however they are declared, and DDL that they do not prevent.
CREATE TABLE sale (id int PRIMARY KEY, buyer int, total int);
CREATE TABLE payment (sale int, amount int, day int);
CREATE TABLE link (child int, parent int);
INSERT INTO sale VALUES (1, 1, 10), (2, 1, 20), (3, NULL, 5);
INSERT INTO payment VALUES (1, 4, 1), (1, 6, 2), (2, 5, 1), (NULL, 9, 3);
INSERT INTO link VALUES (2, 1), (3, 2);
CREATE VIEW large AS SELECT * FROM payment WHERE amount > 4;
CREATE FUNCTION paid(int) RETURNS numeric LANGUAGE sql AS 'SELECT coalesce(sum(amount), 0) FROM public.payment WHERE sale = $1';
CREATE FUNCTION latest(id int) RETURNS int LANGUAGE sql STRICT SET search_path = public AS
    'SELECT amount FROM large WHERE sale IS NOT DISTINCT FROM id ORDER BY day DESC, amount';
CREATE FUNCTION belied(int) RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT count(*) FROM public.payment WHERE day >= $1';
CREATE FUNCTION wrapped(int) RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT public.belied($1)';
CREATE FUNCTION days(id int) RETURNS TABLE (day int, n int) LANGUAGE sql STABLE AS 'SELECT day, count(*) FROM public.payment WHERE sale = id GROUP BY 1';
CREATE FUNCTION payments(id int) RETURNS SETOF payment STRICT BEGIN ATOMIC SELECT * FROM payment WHERE sale IS NOT DISTINCT FROM id; END;
CREATE FUNCTION amounts(id int) RETURNS SETOF int LANGUAGE sql AS 'SELECT amount FROM public.payment WHERE sale = id';
CREATE FUNCTION below(top int) RETURNS SETOF int LANGUAGE sql AS
    'WITH RECURSIVE r(id) AS (SELECT top UNION SELECT child FROM r JOIN public.link ON parent = id) TABLE r';

-- stream: owed
SELECT id, total - paid(id) AS owed, latest(buyer), wrapped(id) FROM sale WHERE total >= paid(id);

-- stream: sets
SELECT id, d.n, p.amount, amounts(id) FROM sale LEFT JOIN days(id) d ON d.day = 1, payments(buyer) p;

-- stream: family
SELECT id, total FROM below(1) b JOIN sale ON id = b;

-- step
INSERT INTO payment VALUES (3, 5, 1), (1, 8, 7);
UPDATE link SET parent = 3 WHERE child = 2;

-- step: any
ALTER TABLE link ALTER parent TYPE int USING parent - 2;

-- step: any
ALTER TABLE link ALTER parent TYPE bigint;

-- step: any
DROP TABLE link;
CREATE TABLE link AS SELECT 3 AS child, 1 AS parent;

-- step
INSERT INTO link VALUES (2, 3);
