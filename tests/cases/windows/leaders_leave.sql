-- More leaders leave than the top N holds, so rows that were never near it are promoted.
CREATE TABLE score (id int PRIMARY KEY, team int, points int);
INSERT INTO score SELECT g, nullif(g % 3, 0), g / 6 FROM generate_series(1, 150) g;

-- stream: by_number
SELECT id, n FROM (SELECT id, row_number() OVER (PARTITION BY team ORDER BY points DESC, id) AS n FROM score) t WHERE n <= 3;

-- stream: by_rank
SELECT id FROM (SELECT id, dense_rank() OVER (PARTITION BY team ORDER BY points DESC) AS n FROM score) t WHERE 3 > n;

-- stream: best
SELECT DISTINCT ON (team) team, id FROM score ORDER BY team, points DESC, id;

-- stream: page
SELECT id FROM score ORDER BY points DESC, id LIMIT 4 OFFSET 3;

-- step
DELETE FROM score WHERE points > 12;

-- step
UPDATE score SET points = -points WHERE points > 5;
INSERT INTO score VALUES (200, 1, NULL);

-- step
DELETE FROM score WHERE team IS NULL OR id = 200;
