-- Whole rows, composites, domains, enums, set-returning functions and other less common SQL.
CREATE TYPE mood AS ENUM ('sad','ok','happy');
CREATE DOMAIN pos AS int NOT NULL CHECK (VALUE >= 0);
CREATE TYPE pair AS (x int, y text);
CREATE TABLE a (id int PRIMARY KEY, g int, v numeric, s varchar(10), d date, at timestamptz, j jsonb, arr int[], m mood, p pos, c char(3), iv interval, f float8, u text COLLATE "C", b bool, pr pair);
INSERT INTO a SELECT i, i%4, i*1.5, 's'||i%3, date '2020-01-01'+i, '2020-01-01'::timestamptz+i*interval '7h', jsonb_build_object('k',i%3,'l',jsonb_build_array(i,i+1)), ARRAY[i,i%2], (enum_range(NULL::mood))[1+i%3], i%5, 'c'||i%2, i*interval '1h', i*0.5, 'u'||i%4, i%2=0, ROW(i%2,'y')::pair FROM generate_series(1,12) i;
CREATE TABLE b (id int PRIMARY KEY, a_id int, w int, t text);
INSERT INTO b SELECT i, i%7, i%5, 's'||i%4 FROM generate_series(1,15) i;
CREATE VIEW va AS SELECT id, g, v FROM a WHERE id > 1;
CREATE VIEW vb AS SELECT g, sum(v) AS t FROM va GROUP BY g;
CREATE FUNCTION two(x int, OUT p int, OUT q text) IMMUTABLE LANGUAGE sql AS 'SELECT x+1, x::text';

-- stream: q1
SELECT id, (jsonb_each(j)).key AS k, (jsonb_each(j)).value AS v FROM a;

-- stream: q2
SELECT id, (two(g)).* FROM a;

-- stream: q3
SELECT a.id, t.* FROM a, two(g) t;

-- stream: q4
SELECT a.id, x.* FROM a, jsonb_to_record(j) AS x(k int, l jsonb);

-- stream: q5
SELECT g, jsonb_agg(a ORDER BY id) AS r FROM a GROUP BY g;

-- stream: q6
SELECT g, json_agg(q ORDER BY id)::text AS r FROM (SELECT id, g, s FROM a) q GROUP BY g;

-- stream: q7
SELECT to_jsonb(q) AS r FROM (SELECT id, g FROM a) q;

-- stream: q8
SELECT a.id, b AS whole FROM a LEFT JOIN b ON b.a_id = a.id;

-- stream: q9
SELECT a.id, to_jsonb(x) AS r FROM a LEFT JOIN (SELECT a_id, 1 AS one FROM b) x ON x.a_id = a.id;

-- stream: q10
SELECT id, (SELECT jsonb_agg(x ORDER BY w, id) FROM (SELECT id, w FROM b WHERE a_id = a.id) x) AS r FROM a;

-- stream: q11
SELECT m, p, count(*) AS n, max(m) AS mm, min(p) AS mp, sum(p) FILTER (WHERE b) AS sp FROM a GROUP BY ROLLUP (m, p);

-- stream: q12
SELECT b.id, a.p, a.m FROM b LEFT JOIN a ON a.id = b.a_id;

-- stream: q13
SELECT b.id, a.p, a.m FROM b FULL JOIN a ON a.id = b.a_id;

-- stream: q14
SELECT s, t FROM a JOIN b ON s = t;

-- stream: q15
SELECT s FROM a UNION SELECT t FROM b UNION SELECT u FROM a;

-- stream: q16
SELECT c, s, sum(iv) AS iv, avg(iv) AS av, max(arr) AS arr, bool_and(b) AS ba, bit_or(g) AS bo FROM a GROUP BY 1, 2;

-- stream: q18
SELECT pr, count(*) AS n FROM a GROUP BY pr;

-- stream: q19
SELECT (pr).x, arr[1] AS h, arr[1:1] AS sl FROM a WHERE (pr).x IS NOT NULL;

-- stream: q21
SELECT count(DISTINCT (g, s)) AS n FROM a;

-- stream: q22
SELECT id FROM a WHERE (g, s) IN (SELECT w, t FROM b);

-- stream: q23
SELECT id FROM a WHERE (g, id) NOT IN (SELECT w, a_id FROM b);

-- stream: q24
SELECT id FROM a WHERE (g, id) < (SELECT max(w), 3 FROM b);

-- stream: q25
SELECT * FROM vb JOIN va USING (g);

-- stream: q26
SELECT vb AS r FROM vb;

-- stream: q27
SELECT id, e, n FROM a, unnest(arr) WITH ORDINALITY u(e, n);

-- stream: q28
SELECT unnest(arr) AS e, count(*) AS n FROM a GROUP BY 1;

-- stream: q29
SELECT g, generate_series(1, count(*)) AS e FROM a GROUP BY 1;

-- stream: q30
SELECT DISTINCT unnest(arr) AS e FROM a;

-- stream: q31
SELECT x FROM generate_series(1, (SELECT max(w) FROM b)) x;

-- stream: q32
SELECT x, count(b.id) AS n FROM generate_series(0, 6) x LEFT JOIN b ON w = x GROUP BY x;

-- stream: q33
SELECT 1 AS one;

-- stream: q34
VALUES (1, 'a'), (2, NULL);

-- stream: q35
SELECT FROM a;

-- stream: q36
SELECT count(*) AS n FROM a HAVING count(*) > 3;

-- stream: q37
SELECT g FROM a GROUP BY g HAVING EXISTS (SELECT FROM b GROUP BY w HAVING sum(w) > max(a.id));

-- stream: q38
SELECT (SELECT sum(a.v)) AS t FROM a;

-- stream: q39
SELECT g, (SELECT count(*) FROM b WHERE w = g) AS n, grouping(g) AS gr FROM a GROUP BY CUBE (g);

-- stream: q40
SELECT id, s, j, count(*) AS n FROM a GROUP BY id;

-- stream: q41
SELECT id FROM a ORDER BY v DESC, id LIMIT (SELECT count(*) FROM b WHERE w = 1);

-- stream: q42
SELECT id FROM a ORDER BY g LIMIT ALL OFFSET 0;

-- stream: q43
SELECT id FROM a ORDER BY id LIMIT 0;

-- stream: q44
SELECT id, sum(iv) OVER (ORDER BY at RANGE '1 day' PRECEDING) AS t, avg(f) OVER (ORDER BY d RANGE BETWEEN '2 days' PRECEDING AND '1 day' FOLLOWING) AS av, count(*) OVER () AS n FROM a;

-- stream: q45
SELECT id, lag(s, 1, 'none') OVER w AS l, ntile(3) OVER w AS nt, string_agg(s, ',') OVER w AS sa, lead(p) OVER w AS lp, lag(v, g) OVER w AS lg FROM a WINDOW w AS (PARTITION BY m ORDER BY id);

-- stream: q46
SELECT g, rank() OVER (ORDER BY sum(v) DESC) AS r, sum(sum(v)) OVER () AS t FROM a GROUP BY g;

-- stream: q47
SELECT a.id, x.w FROM a LEFT JOIN LATERAL (SELECT w FROM b WHERE a_id = a.id ORDER BY w DESC, id LIMIT 1) x ON true;

-- stream: q48
SELECT g, array_agg(id) AS ids FROM (SELECT * FROM a ORDER BY v DESC, id) q GROUP BY g;

-- stream: q49
SELECT mode() WITHIN GROUP (ORDER BY g) AS m, percentile_cont(ARRAY[0.25,0.5]) WITHIN GROUP (ORDER BY f) AS p, corr(f, g) AS c, rank(2) WITHIN GROUP (ORDER BY g) AS r FROM a;

-- stream: q50
SELECT to_char(at, 'YYYY-MM') AS mo, extract(dow FROM d) AS dow, at AT TIME ZONE 'UTC' > '2020-01-02' AS late, count(*) AS n FROM a GROUP BY 1, 2, 3;

-- stream: q51
SELECT id, format('%s-%s', s, m) AS t, j->>'k' AS k, j @? '$.l[*] ? (@ > 3)' AS big, s SIMILAR TO 's(1|2)' AS si, m::text AS mt, d::text AS dt FROM a;

-- stream: q55
WITH x AS MATERIALIZED (SELECT g, count(*) AS n FROM a GROUP BY g) SELECT g FROM x WHERE n = (SELECT max(n) FROM x);

-- stream: q56
SELECT j.* FROM (a JOIN b USING (id)) j(i);

-- stream: q57
SELECT a.id, b.id AS b FROM a LEFT JOIN b ON b.a_id = a.id AND EXISTS (SELECT FROM b c WHERE c.w = a.g AND c.id > b.id);

-- stream: q58
SELECT id, CASE WHEN g = 0 THEN NULL ELSE (SELECT 10 / a.g FROM b WHERE id = 1) END AS r FROM a;

-- stream: q59
SELECT id, 'x' AS lit, NULL AS nothing FROM a;

-- stream: q60
SELECT count('x') AS n, count(NULL) AS z, sum(1) AS one, max('a') AS mx FROM a;

-- stream: q61
SELECT id FROM a WHERE g = ANY (ARRAY(SELECT w FROM b WHERE id < 3)) AND s <> ALL (SELECT t FROM b WHERE id = 4);

-- stream: q62
SELECT g, sum(v) AS t FROM a GROUP BY g UNION ALL SELECT NULL, sum(w) FROM b ORDER BY 2 DESC, 1 LIMIT 3;

-- stream: q63
SELECT DISTINCT ON (g) g, j::json::text AS j FROM a ORDER BY g, id DESC;

-- stream: q65
SELECT id, s::int2vector IS NULL AS x FROM a WHERE false;

-- stream: q66
SELECT id, xmlelement(name r, s)::text AS x, greatest(g, p) AS gr, nullif(s, 's1') AS n, s IS DISTINCT FROM u AS df FROM a;

-- step
UPDATE a SET g = g + 1, v = v + 1 WHERE id % 3 = 0;
DELETE FROM a WHERE id = 5;
DELETE FROM b WHERE id % 4 = 0;
UPDATE b SET w = w + 1 WHERE id < 4;
