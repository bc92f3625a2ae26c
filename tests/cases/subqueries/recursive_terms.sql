-- What a recursive term may hold, what may be built on top, and rows that change their level.
CREATE TABLE part (id int PRIMARY KEY, name text, cost numeric);
CREATE TABLE uses (whole int, part int, quantity numeric);
CREATE TABLE banned (part int);
INSERT INTO part SELECT g, 'part ' || g, g FROM generate_series(1, 7) g;
INSERT INTO uses VALUES (1, 2, 2), (1, 3, 1.0), (2, 4, 1.00), (3, 4, 2), (4, 5, 3), (4, 5, 3), (5, 6, NULL), (6, NULL, 1);
INSERT INTO banned VALUES (7);

-- stream: materials
WITH RECURSIVE bill(top, part, quantity, depth) AS (
    SELECT id, id, 1::numeric, 0 FROM part WHERE id < 3
    UNION ALL
    SELECT top, u.part, b.quantity * u.quantity, depth + 1 FROM bill b JOIN uses u ON u.whole = b.part
    WHERE depth < 4 AND NOT EXISTS (SELECT FROM banned WHERE part = u.part))
SELECT top, count(*) AS n, sum(quantity * cost) AS cost, max(depth) AS depth FROM bill LEFT JOIN part p ON p.id = bill.part GROUP BY top;

-- stream: spellings
WITH RECURSIVE r(part, quantity) AS (
    SELECT 1, 1::numeric UNION SELECT u.part, u.quantity FROM (SELECT part FROM r WHERE quantity < 3) p JOIN uses u ON u.whole = p.part)
SELECT a.part, a.quantity, b.part AS other FROM r a JOIN r b USING (quantity);

-- stream: subqueries
WITH RECURSIVE step AS (SELECT whole, max(part) AS part FROM uses GROUP BY 1),
r(part, siblings, name) AS (
    SELECT min(id), 0::int8, NULL::text FROM part
    UNION SELECT s.part, (SELECT count(*) FROM uses WHERE whole = r.part), n.name
    FROM r LEFT JOIN step s ON s.whole = r.part LEFT JOIN LATERAL (SELECT name FROM part WHERE id <= s.part ORDER BY id DESC LIMIT 1) n ON true),
again(part) AS (SELECT part FROM r WHERE siblings > 1 UNION SELECT whole FROM again JOIN uses USING (part))
SELECT part, siblings, name, part IN (TABLE again) AS is_above FROM r;

-- stream: calendar
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9)
SELECT i, count(whole) AS n FROM n LEFT JOIN uses ON whole = i GROUP BY i;

-- step
INSERT INTO uses VALUES (6, 2, 1), (1, 6, 1);
UPDATE banned SET part = 3;

-- step
DELETE FROM uses WHERE whole = 1;
INSERT INTO uses VALUES (5, 4, 1);

-- step
INSERT INTO uses VALUES (1, 5, 2.0);
DELETE FROM part WHERE id = 4;
