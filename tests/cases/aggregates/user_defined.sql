-- User-defined aggregates, with and without an inverse, and built-in ones that have none.
CREATE FUNCTION times(numeric, int) RETURNS numeric IMMUTABLE STRICT LANGUAGE sql AS 'SELECT $1 * $2';
CREATE AGGREGATE product(int) (SFUNC = times, STYPE = numeric, INITCOND = '1');
CREATE AGGREGATE tally(int) (SFUNC = int4pl, STYPE = int, MSFUNC = int4pl, MINVFUNC = int4mi, MSTYPE = int);
-- Only the name is that of a built-in aggregate.
CREATE AGGREGATE public.sum(int) (SFUNC = int4larger, STYPE = int);
CREATE TABLE m (id int PRIMARY KEY, k text, v int);
INSERT INTO m VALUES (1,'a',2), (2,'a',0), (3,'a',3), (4,'b',NULL), (5,NULL,4), (6,NULL,4);

-- stream: own
SELECT k, product(v), tally(v), public.sum(v) AS not_a_sum FROM m GROUP BY k;

-- stream: built_in
SELECT k, bit_xor(v), bool_and(v > 0), mode() WITHIN GROUP (ORDER BY v), rank(3) WITHIN GROUP (ORDER BY v),
       jsonb_object_agg(id, v), range_agg(int4range(v, v + 1)) FROM m GROUP BY k;

-- stream: as_window
SELECT id, product(v) OVER w, tally(v) OVER w, public.sum(v) OVER w AS not_a_sum FROM m WINDOW w AS (ORDER BY id ROWS 2 PRECEDING);

-- step
DELETE FROM m WHERE v = 0;

-- step
UPDATE m SET k = 'b' WHERE id IN (1, 5);

-- step
DELETE FROM m WHERE k = 'b';
