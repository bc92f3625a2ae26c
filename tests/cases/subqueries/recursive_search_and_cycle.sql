-- option: may-recompute no-churn
CREATE TABLE edge (source int, target int);
INSERT INTO edge VALUES (1, 2), (2, 3);

-- stream: result
WITH RECURSIVE r(id) AS (SELECT 1 UNION ALL SELECT target FROM r JOIN edge ON source = id)
CYCLE id SET is_cycle USING path
SELECT id, is_cycle FROM r;

-- step
INSERT INTO edge VALUES (3, 1);
