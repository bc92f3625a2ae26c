-- option: may-recompute
-- A term that looks at a whole level at once has no rule.
CREATE TABLE edge (source int, target int);
INSERT INTO edge VALUES (1, 2), (1, 3), (2, 4), (3, 4);

-- stream: result
WITH RECURSIVE r(id, depth) AS (
    SELECT 1, 0 UNION ALL SELECT DISTINCT target, depth + 1 FROM r JOIN edge ON source = id WHERE depth < 4)
SELECT * FROM r;

-- step
INSERT INTO edge VALUES (4, 1);
