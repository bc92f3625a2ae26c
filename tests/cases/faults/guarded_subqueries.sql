-- Each construct keeps a cast or a division from the rows on which it would fail.
CREATE TABLE notes (id int PRIMARY KEY, kind text, ref text, known bool, parts int);
CREATE TABLE tickets (id int PRIMARY KEY, size int);
INSERT INTO notes VALUES (1, 'ticket', '1', NULL, 1), (2, 'ticket', '2', NULL, 2);
INSERT INTO tickets VALUES (1, 10);
-- option: no-churn

-- stream: correlated
SELECT id, CASE WHEN kind = 'ticket' THEN EXISTS (SELECT FROM tickets t WHERE t.id = ref::int) END AS found FROM notes;

-- stream: simple_case
SELECT id, CASE kind WHEN 'link' THEN NULL ELSE (SELECT max(size) FROM tickets t WHERE t.id = ref::int) END AS size FROM notes;

-- stream: coalesced
SELECT id, coalesce(known, ref::int NOT IN (SELECT id FROM tickets)) AS known FROM notes;

-- stream: either
SELECT id, kind = 'link' OR EXISTS (SELECT FROM tickets WHERE size / parts > 6) AS large FROM notes;

-- stream: filtered
SELECT count(ref::int IN (SELECT id FROM tickets)) FILTER (WHERE kind = 'ticket') AS counted,
       array_agg(ref::int IN (SELECT id FROM tickets) ORDER BY id) FILTER (WHERE kind = 'ticket') AS listed
FROM notes;

-- stream: windowed
SELECT id, array_agg(ref::int) FILTER (WHERE kind = 'ticket') OVER (ORDER BY id) AS so_far FROM notes;

-- stream: grouped
SELECT kind, CASE WHEN sum(parts) > 0 THEN 3 / sum(parts) IN (SELECT id FROM tickets) END AS found FROM notes GROUP BY kind;

-- step
INSERT INTO notes VALUES (3, 'link', 'none', false, 0);

-- step
INSERT INTO tickets VALUES (2, 20);

-- step
DELETE FROM tickets WHERE id = 1;
UPDATE notes SET kind = 'link', ref = 'gone', known = true, parts = 0 WHERE id = 2;
