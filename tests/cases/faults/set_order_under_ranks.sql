-- The rows of a set-returning function keep their order wherever rows are counted off.
CREATE TABLE posts (id int PRIMARY KEY, tags text[]);
INSERT INTO posts VALUES (1, '{q,c,x,a,m}'), (2, '{z,b,k}');
-- option: no-churn

-- stream: numbered
SELECT id, tag, row_number() OVER (PARTITION BY id) AS place, lag(tag) OVER (PARTITION BY id) AS before
FROM posts, unnest(tags) tag;

-- stream: through_cte
WITH spread AS MATERIALIZED (SELECT id, unnest(tags) AS tag FROM posts ORDER BY id)
SELECT tag, row_number() OVER (ORDER BY id) AS place, rank() OVER (ORDER BY id) FROM spread;

-- stream: first_few
SELECT id, tag FROM posts, unnest(tags) tag ORDER BY id LIMIT 4 OFFSET 2;

-- step
INSERT INTO posts VALUES (3, '{w,d,r,e}');

-- step
DELETE FROM posts WHERE id = 1;

-- step
UPDATE posts SET tags = '{k,z,b,a}' WHERE id = 2;
