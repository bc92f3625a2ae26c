CREATE TABLE a (id int PRIMARY KEY, g int);
CREATE TABLE b (id int PRIMARY KEY, w int);
INSERT INTO a VALUES (1, 0), (2, 1), (3, 2);
INSERT INTO b VALUES (1, 10), (2, 20);

-- stream: result
SELECT id, CASE WHEN g = 0 THEN NULL ELSE (SELECT sum(w / a.g) FROM b) END AS share FROM a;

-- stream: pairs
SELECT count(DISTINCT (id % 2, g)) AS n FROM a;

-- stream: both_sides
SELECT a.id, b.w FROM a FULL JOIN b ON a.id = b.id AND EXISTS (SELECT FROM b c WHERE c.id = a.g AND c.w <> b.w);

-- step
INSERT INTO a VALUES (4, 0);
UPDATE b SET w = 30 WHERE id = 1;
