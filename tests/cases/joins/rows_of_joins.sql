-- The whole row of a join keeps its columns' names.
CREATE TABLE a (id int PRIMARY KEY, v int);
CREATE TABLE b (id int PRIMARY KEY, w int);
INSERT INTO a SELECT i, i % 2 FROM generate_series(1, 6) i;
INSERT INTO b SELECT i, i * 10 FROM generate_series(3, 9) i;

-- stream: using_alias
SELECT to_jsonb(x.*) AS keys FROM a JOIN b USING (id) AS x;

-- stream: aggregated
SELECT v, jsonb_agg(j ORDER BY id) AS members FROM (a FULL JOIN b USING (id)) j GROUP BY v;

-- step
INSERT INTO a VALUES (8, 1);
DELETE FROM b WHERE id = 4;
