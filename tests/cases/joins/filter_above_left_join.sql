-- A filter on the kept side goes below the join. One on the padded side must not.
CREATE TABLE a (id int PRIMARY KEY, v int);
CREATE TABLE b (id int PRIMARY KEY, a_id int, w int);
INSERT INTO a SELECT i, i % 3 FROM generate_series(1, 9) i;
INSERT INTO b SELECT i, i % 6, i % 4 FROM generate_series(1, 12) i;

-- stream: both_sides
SELECT a.id, b.id AS first, c.id AS second FROM a LEFT JOIN b ON b.a_id = a.id LEFT JOIN b c ON c.id = b.w
WHERE a.v > 0 AND b.w IS DISTINCT FROM 2;

-- stream: right_join
SELECT a.id, b.id AS other FROM a RIGHT JOIN b ON b.a_id = a.id WHERE b.w < 3 AND a.v IS DISTINCT FROM 1;

-- step
UPDATE a SET v = v - 1 WHERE id < 5;
UPDATE b SET w = w + 1 WHERE id > 6;
