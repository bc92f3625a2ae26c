-- SEARCH and CYCLE, on one column and on two, with their paths read as well as hidden.
CREATE TABLE edge (source int, target int, label text);
INSERT INTO edge VALUES (1, 2, 'a'), (2, 3, 'b'), (2, 4, NULL), (4, NULL, 'a');

-- stream: marked
WITH RECURSIVE r(id) AS (SELECT 1 UNION ALL SELECT target FROM r JOIN edge ON source = id)
CYCLE id SET is_cycle USING path
SELECT id, is_cycle, path::text, cardinality(path) AS steps FROM r;

-- stream: two_columns
WITH RECURSIVE r(id, label) AS (SELECT target, label FROM edge WHERE source = 1 UNION SELECT target, edge.label FROM r JOIN edge ON source = id)
SEARCH BREADTH FIRST BY id, label SET place CYCLE id, label SET seen TO 'yes' DEFAULT 'no' USING path
SELECT id, label, seen, rank() OVER (ORDER BY place DESC) AS n FROM r;

-- stream: depth_first
WITH RECURSIVE r(id) AS (SELECT 1 UNION ALL SELECT target FROM r JOIN edge ON source = id WHERE NOT is_cycle)
SEARCH DEPTH FIRST BY id SET place CYCLE id SET is_cycle USING path
SELECT id, rank() OVER (ORDER BY place) AS n FROM r;

-- step
INSERT INTO edge VALUES (3, 1, 'c');

-- step
DELETE FROM edge WHERE source = 1;
INSERT INTO edge VALUES (1, 4, NULL), (4, 2, 'a');
