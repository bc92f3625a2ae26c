-- As-of lookups in both directions, and subqueries within subqueries, over keys that are known to be cold.
CREATE TABLE rate (currency text, day int, rate int);
CREATE TABLE sale (id int, currency text, at int, buyer int);
CREATE TABLE buyer (id int, name text);
INSERT INTO sale SELECT g, g::text, g, g FROM generate_series(1, 1000) g;
INSERT INTO buyer SELECT g, g::text FROM generate_series(1, 1000) g;
ANALYZE sale, buyer;
DELETE FROM sale;
DELETE FROM buyer;
INSERT INTO rate SELECT c, d, d * 10 FROM unnest('{a, b, NULL}'::text[]) c, unnest('{2, 5, 5, 9, NULL}'::int[]) d;
INSERT INTO sale SELECT g, (ARRAY['a', 'b', NULL])[1 + g % 3], nullif(g % 12, 0), g % 4 FROM generate_series(1, 24) g;
INSERT INTO buyer VALUES (0, 'zero'), (1, 'one'), (2, 'two');

-- stream: latest
SELECT s.id, r.rate FROM sale s
LEFT JOIN LATERAL (SELECT rate FROM rate WHERE currency = s.currency AND day <= s.at ORDER BY day DESC, rate LIMIT 1) r ON true;

-- stream: next_two
SELECT s.id, r.day, r.twice FROM sale s,
LATERAL (SELECT day, rate * 2 AS twice FROM rate WHERE s.at - 1 < day AND rate <> 50 ORDER BY day, rate LIMIT 2 OFFSET 1) r;

-- stream: earliest
SELECT s.id, (SELECT day FROM rate WHERE currency = s.currency AND day < s.at ORDER BY day LIMIT 1) AS day FROM sale s;

-- stream: nested
SELECT r.day, (SELECT string_agg((SELECT min(b.name) FROM buyer b WHERE b.id = s.buyer), ',' ORDER BY s.id, s.buyer)
               FROM sale s WHERE s.at = r.day) AS buyers
FROM rate r;

-- step
INSERT INTO rate VALUES ('a', 3, 31), ('a', 4, 41), ('b', 11, 111), ('b', 0, 1);
UPDATE buyer SET name = 'first' WHERE id = 1;

-- step
DELETE FROM rate WHERE day IN (4, 5);
UPDATE buyer SET id = 3 WHERE id = 2;
UPDATE sale SET buyer = 0 WHERE at = 2;

-- step
UPDATE rate SET day = day + 1;
