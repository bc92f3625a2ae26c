-- Partition and sort keys too long for a B-tree entry, which differ only at the end.
CREATE FUNCTION long(suffix text) RETURNS text IMMUTABLE LANGUAGE sql
RETURN (SELECT string_agg(md5(g::text), '' ORDER BY g) FROM generate_series(1, 300) g) || suffix;
CREATE TABLE m (id int PRIMARY KEY, part text, key text);
INSERT INTO m VALUES (1,'p','b'), (2,'p','d');

-- stream: numbered
SELECT id, row_number() OVER w AS n, lag(id) OVER w AS before FROM m WINDOW w AS (PARTITION BY part ORDER BY key, id);

-- stream: leaders
SELECT DISTINCT ON (part) id FROM m ORDER BY part, key DESC, id;

-- step
INSERT INTO m VALUES (3,'p',long('c')), (4,'p',long('a')), (5,long('x'),long('a')), (6,long('y'),'a'), (7,long('x'),'a');

-- step
UPDATE m SET key = long('z') WHERE id = 4;

-- step
DELETE FROM m WHERE id IN (3, 7);
