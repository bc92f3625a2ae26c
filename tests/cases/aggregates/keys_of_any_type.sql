-- Group keys and extremes of types that have no native array.
CREATE TYPE mood AS ENUM ('low', 'high', 'flat');
CREATE TYPE pair AS (x int, y text);
CREATE DOMAIN small AS int CHECK (VALUE < 100);
CREATE TABLE m (id int PRIMARY KEY, e mood, p pair, d small, u uuid, a int[], j jsonb, r int4range, b bytea, t time, ip inet, f bool);
INSERT INTO m VALUES
  (1, 'low', (1,'a'), 1, md5('1')::uuid, '{1,NULL}', '{"a":1}', '[1,3)', '\x00', '10:00', '10.0.0.1', true),
  (2, 'low', (1,NULL), 1, md5('1')::uuid, '{1,NULL}', 'null', 'empty', '', '10:00', '10.0.0.0/8', false),
  (3, 'flat', (NULL,NULL), 2, md5('2')::uuid, '{}', '[]', '[1,2]', '\x00', '24:00', '::1', NULL),
  (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

-- stream: by_user_types
SELECT e, p, d, count(*) AS n FROM m GROUP BY 1, 2, 3;

-- stream: by_containers
SELECT a, j, r, sum(d) AS d FROM m GROUP BY 1, 2, 3;

-- stream: by_scalars
SELECT u, b, t, ip, f, count(*) AS n FROM m GROUP BY 1, 2, 3, 4, 5;

-- stream: extremes
SELECT f, max(e) AS e, min(a) AS a, max(t) AS t, min(ip) AS ip FROM m GROUP BY f;

-- step
INSERT INTO m SELECT id + 10, e, p, d, u, a, j, r, b, t, ip, f FROM m;

-- step
UPDATE m SET p = (NULL, NULL), a = '[0:1]={1,NULL}', e = 'high' WHERE id IN (1, 4);

-- step
DELETE FROM m WHERE id IN (1, 3, 13, 14);
