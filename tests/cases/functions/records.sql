-- Anonymous records, and arrays of them, that one operator hands to another.
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TABLE note (id int PRIMARY KEY, parent int, topic text, weight numeric, mood mood, body jsonb);
INSERT INTO note VALUES (1, NULL, 'a', 1.5, 'low', '{"x": 1}'), (2, 1, 'a', 1.5, 'high', '{"x": 2, "y": 3}'),
    (3, 1, NULL, NULL, NULL, '{}'), (4, 3, 'b', 2, 'low', NULL), (5, 4, 'b', NULL, 'low', '{"z": null}');

-- stream: counted
SELECT mood, count(DISTINCT (topic, weight)) AS pairs, count(DISTINCT (parent, mood)) FILTER (WHERE id > 1) AS others FROM note GROUP BY 1;

-- stream: grouped
SELECT pair::text, pair IS NULL AS is_empty, count(*) FROM (SELECT (topic, mood) AS pair FROM note) s GROUP BY pair;

-- stream: collected
SELECT topic, to_jsonb(array_agg((id, mood, (weight, ARRAY[id])) ORDER BY id)) AS notes,
       (array_agg((id, weight) ORDER BY id DESC))[1]::text AS last, array_agg(DISTINCT (parent, mood))::text AS kinds,
       (mode() WITHIN GROUP (ORDER BY (parent, mood)))::text AS usual
FROM note GROUP BY 1;

-- stream: joined
SELECT a.id, to_jsonb(b) AS b, to_jsonb(b.children) AS children
FROM note a LEFT JOIN (SELECT parent, array_agg(r ORDER BY id) AS children FROM (SELECT id, parent FROM note) r GROUP BY 1) b ON b.parent = a.id;

-- stream: fields
SELECT (entry).key, count((entry).value) FROM (SELECT jsonb_each(body) AS entry FROM note ORDER BY id LIMIT 100) s GROUP BY 1;

-- stream: ranked
SELECT id, rank() OVER (ORDER BY (weight, topic) DESC), (lag((id, mood)) OVER (PARTITION BY (topic, 1) ORDER BY id))::text AS before,
       jsonb_agg((id, topic)) OVER (ORDER BY id ROWS 1 PRECEDING) AS recent
FROM note;

-- stream: sets
SELECT r::text FROM (SELECT (id, topic) AS r FROM note EXCEPT SELECT (parent, topic) FROM note UNION SELECT NULL) s;

-- stream: subqueries
SELECT id, ARRAY(SELECT (c.id, c.mood) FROM note c WHERE c.parent = n.id ORDER BY c.id)::text AS children,
       to_json((SELECT (p.id, p.topic) FROM note p WHERE p.id = n.parent))::text AS parent,
       r IN (SELECT (parent, mood) FROM note) AS is_repeated
FROM note n, LATERAL (SELECT (id, mood) AS r) l;

-- stream: paths
WITH RECURSIVE walk(id, path) AS (
    SELECT id, ARRAY[(id, mood)] FROM note WHERE parent IS NULL
    UNION ALL
    SELECT n.id, path || (n.id, n.mood) FROM walk JOIN note n ON n.parent = walk.id WHERE (n.id, n.mood) <> ALL (path)
)
SELECT id, path::text, row_number() OVER (ORDER BY path) FROM walk;

-- step
UPDATE note SET topic = 'b', mood = 'high', parent = 2 WHERE id = 3;
INSERT INTO note VALUES (6, 5, 'c', 7, 'low', '{"x": 5}');

-- step
DELETE FROM note WHERE id = 2;
