-- SQL/JSON's aggregates, which came with PostgreSQL 16. On 15, the view has their older kin.
CREATE TABLE t (id int PRIMARY KEY, g int, v int);
INSERT INTO t SELECT i, i % 3, nullif(i % 4, 0) FROM generate_series(1, 12) i;
DO $$
BEGIN
    IF current_setting('server_version_num')::int < 160000 THEN
        CREATE VIEW documents AS SELECT g, jsonb_agg(v ORDER BY id) AS items FROM t GROUP BY g;
    ELSE
        EXECUTE 'CREATE VIEW documents AS
            SELECT g, JSON_ARRAYAGG(v ORDER BY id RETURNING text) AS items,
                   JSON_OBJECTAGG(id: v ABSENT ON NULL RETURNING jsonb) AS members,
                   JSON_ARRAYAGG(v::text FORMAT JSON ORDER BY id RETURNING jsonb) AS parsed,
                   JSON_ARRAYAGG(g RETURNING jsonb) OVER (ORDER BY g) AS so_far,
                   JSON_ARRAY(SELECT u.id FROM t u WHERE u.v = t.g ORDER BY u.id RETURNING jsonb) AS others
            FROM t GROUP BY g';
    END IF;
END
$$;

-- stream: shown
SELECT * FROM documents;

-- step
UPDATE t SET g = 1, v = 2 WHERE id IN (3, 8);
DELETE FROM t WHERE id = 1;
