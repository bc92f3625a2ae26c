CREATE TABLE a (id int PRIMARY KEY, g int);
CREATE TABLE b (id int PRIMARY KEY, a int);
INSERT INTO a VALUES (1, 1), (2, 1), (3, 2);
INSERT INTO b VALUES (1, 1), (2, 1), (3, 3);

-- stream: result
SELECT g, sum((SELECT count(*) FROM b WHERE b.a = a.id GROUP BY b.a)) AS n,
       bool_or(EXISTS (SELECT FROM b WHERE b.a = a.id LIMIT 1)) AS any
FROM a GROUP BY g;

-- step
UPDATE b SET a = 2 WHERE id = 3;
