-- Percentiles and the mode, to the last digit: NULLs, ties, both directions, FILTER and grouping sets.
-- option: exact
CREATE DOMAIN grade AS int NOT NULL CHECK (VALUE >= 0);
CREATE TABLE sample (id int PRIMARY KEY, kind text, size numeric(6,2), weight float8, wait interval, label text, mark grade);
INSERT INTO sample SELECT g, (ARRAY['a', 'b', NULL])[1 + g % 3], nullif(g * 7 % 11, 0) / 4.0, g * 13 % 17 / 3.0,
    g % 5 * interval '1 month 2 days 7 hours', nullif(chr(97 + g % 4), 'a'), g % 6
FROM generate_series(1, 30) g;

-- stream: medians
SELECT kind, count(*) AS n, percentile_cont(0.5) WITHIN GROUP (ORDER BY size) AS median,
       percentile_cont(0.3) WITHIN GROUP (ORDER BY size DESC) AS high, percentile_disc(0.3) WITHIN GROUP (ORDER BY size DESC) AS held,
       percentile_cont(0.37) WITHIN GROUP (ORDER BY wait) AS waited, percentile_disc(0.5) WITHIN GROUP (ORDER BY label COLLATE "C") AS middle,
       percentile_disc(1) WITHIN GROUP (ORDER BY mark) AS best
FROM sample GROUP BY kind;

-- stream: arrays
SELECT percentile_disc(ARRAY[0, 0.95, 0.5, 1]) WITHIN GROUP (ORDER BY label) AS labels,
       percentile_cont('{0.1, 0.9}'::float8[]) WITHIN GROUP (ORDER BY weight) FILTER (WHERE id % 2 = 0) AS weights,
       percentile_disc(ARRAY[0.2]) WITHIN GROUP (ORDER BY mark) AS marks
FROM sample;

-- stream: unusual_fractions
SELECT id % 2 AS parity, percentile_disc(ARRAY[0.5, NULL]) WITHIN GROUP (ORDER BY size) AS with_null,
       percentile_cont(ARRAY[[0.1, 0.2], [0.3, 0.4]]) WITHIN GROUP (ORDER BY weight) AS nested,
       percentile_cont(NULL::float8) WITHIN GROUP (ORDER BY weight) AS nothing,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY mark) FILTER (WHERE size > 1) AS filtered_domain
FROM sample GROUP BY 1;

-- stream: modes
SELECT kind, mark > 2 AS passed, mode() WITHIN GROUP (ORDER BY label) AS first, mode() WITHIN GROUP (ORDER BY label DESC) AS last,
       mode() WITHIN GROUP (ORDER BY 10 / mark) FILTER (WHERE mark > 0) AS guarded, percentile_disc(0.5) WITHIN GROUP (ORDER BY id) AS id
FROM sample GROUP BY CUBE (1, 2);

-- step
DELETE FROM sample WHERE id % 4 = 0;
UPDATE sample SET size = NULL, label = NULL WHERE kind = 'a';

-- step
INSERT INTO sample SELECT g, 'b', g % 900, sqrt(g), g * interval '1 s', repeat(md5(g::text), 1 + g % 200), g % 9 FROM generate_series(1000, 1700) g;
INSERT INTO sample VALUES (40, 'c', 'NaN', 'Infinity', '1 day', 'x', 0);

-- step
DELETE FROM sample WHERE id BETWEEN 1100 AND 1650;

-- step
DELETE FROM sample;

-- step
INSERT INTO sample VALUES (1, 'a', 1, 1, '1 day', 'a', 1), (2, 'a', 2, 4, '2 days', 'b', 3), (3, NULL, NULL, NULL, NULL, NULL, 0);
