-- Groups that are read again by a range of time, across changes of the clocks and in other zones.
SET timezone = 'America/Sao_Paulo';
CREATE TABLE tick (id int PRIMARY KEY, at timestamptz, local timestamp, day date);
CREATE INDEX ON tick (at);
INSERT INTO tick SELECT row_number() OVER (), at, at, at
FROM unnest('{2017-10-15 03:00+00, 2018-02-18 02:00+00, 2016-12-31 23:00+00, 2016-03-01 00:00+00}'::timestamptz[]) turn,
     generate_series(turn - interval '26 hours', turn + interval '26 hours', '130 minutes') at;
INSERT INTO tick VALUES (200, NULL, NULL, NULL), (201, 'infinity', 'infinity', 'infinity');

-- stream: by_unit
SELECT 'hour' AS unit, date_trunc('hour', at) AS start, array_agg(id ORDER BY id) AS ids FROM tick GROUP BY 2
UNION ALL SELECT 'day', date_trunc('DAY', at), array_agg(id ORDER BY id) FROM tick GROUP BY 2
UNION ALL SELECT 'week', date_trunc('week', local), array_agg(id ORDER BY id) FROM tick GROUP BY 2
UNION ALL SELECT 'month', date_trunc('month', day), array_agg(id ORDER BY id) FROM tick GROUP BY 2
UNION ALL SELECT 'year', date_trunc('year', at, 'Pacific/Kiritimati'), array_agg(id ORDER BY id) FROM tick GROUP BY 2
UNION ALL SELECT 'bin', date_bin('1 day 5 hours', at, '2017-01-01'), array_agg(id ORDER BY id) FROM tick GROUP BY 2;

-- stream: by_date
SELECT at::date AS day, (at AT TIME ZONE 'Asia/Tokyo')::date AS far, date_trunc('quarter', at)::date AS quarter, string_agg(id::text, ',' ORDER BY id) AS ids
FROM tick GROUP BY 1, 2, 3;

-- stream: joined_by_day
SELECT d.id, count(t.id) AS n FROM tick d LEFT JOIN tick t ON t.at::date = d.day AND date_trunc('day', t.at) = d.day WHERE d.id % 5 = 0 GROUP BY d.id;

-- step
UPDATE tick SET id = id + 1000 WHERE id % 3 = 0;

-- step
DELETE FROM tick WHERE id % 3 = 1;
INSERT INTO tick VALUES (300, NULL, NULL, NULL), (301, 'infinity', '-infinity', 'infinity');
