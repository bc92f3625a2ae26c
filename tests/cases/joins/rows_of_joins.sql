-- The whole row of a join or a subquery keeps its columns' names.
CREATE TABLE a (id int PRIMARY KEY, v int);
CREATE TABLE b (id int PRIMARY KEY, w int);
INSERT INTO a SELECT i, i % 2 FROM generate_series(1, 6) i;
INSERT INTO b SELECT i, i * 10 FROM generate_series(3, 9) i;

-- stream: using_alias
SELECT to_jsonb(x.*) AS keys FROM a JOIN b USING (id) AS x;

-- stream: aggregated
SELECT v, jsonb_agg(j ORDER BY id) AS members FROM (a FULL JOIN b USING (id)) j GROUP BY v;

-- stream: padded_subquery
SELECT a.id, to_jsonb(x) AS nearest, row_number() OVER (ORDER BY a.id) AS n
FROM a LEFT JOIN LATERAL (SELECT id, w FROM b WHERE b.id < a.id ORDER BY id DESC LIMIT 1) x ON true;

-- stream: from_outside
SELECT (SELECT jsonb_agg(to_jsonb(x) || to_jsonb(b) ORDER BY b.id) FROM b WHERE b.id = x.id) AS pairs
FROM (SELECT id, v FROM a) x;

-- step
INSERT INTO a VALUES (8, 1);
DELETE FROM b WHERE id = 4;
