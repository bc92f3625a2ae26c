-- The first few elements of an ordered array, and aggregates of distinct values, beside plain ones.
CREATE TABLE trade (id int PRIMARY KEY, symbol text, lot numeric, at int, price int, note json);
INSERT INTO trade SELECT g, (ARRAY['x', 'y', NULL])[1 + g % 3], (ARRAY[1.0, 1.00, 2])[1 + g / 2 % 3], nullif(g % 7, 0), nullif(g * 3 % 5, 0), to_json(g)
FROM generate_series(1, 24) g;

-- stream: candles
SELECT symbol, (array_agg(price ORDER BY at, id))[1] AS open, (array_agg(price ORDER BY at DESC NULLS LAST, id DESC))[1] AS close,
       (array_agg(id ORDER BY at, id))[2:3] AS next, (array_agg(note ORDER BY id))[1]::text AS note, max(price) AS high,
       (array_agg(100 / price ORDER BY id DESC) FILTER (WHERE price > 0 AND at > 3))[2] AS guarded
FROM trade GROUP BY ROLLUP (symbol);

-- stream: read_further_too
SELECT lot, (array_agg(id ORDER BY id))[1] AS first, cardinality(array_agg(id ORDER BY id)) AS n, (array_agg(price ORDER BY id))[2:] AS rest,
       (array_agg(at ORDER BY id))[0] AS before, (array_agg(ARRAY[id, at] ORDER BY id))[1][2] AS nested
FROM trade GROUP BY lot HAVING (array_agg(symbol ORDER BY id DESC))[1] IS DISTINCT FROM 'y';

-- stream: distinct_values
SELECT lot, sum(price) AS total, string_agg(DISTINCT symbol, ', ' ORDER BY symbol DESC) AS symbols, count(DISTINCT at) AS times,
       array_agg(DISTINCT price) FILTER (WHERE at > 2) AS prices, jsonb_object_agg(DISTINCT id % 3, id % 3 + 1) AS pairs,
       string_agg(id::text, ',' ORDER BY id) FILTER (WHERE price = 1) AS cheap, regr_count(DISTINCT price, at) FILTER (WHERE id > 20) AS points
FROM trade GROUP BY GROUPING SETS (lot, ());

-- step
DELETE FROM trade WHERE at = 1 OR id > 20;
UPDATE trade SET price = 9 WHERE id % 5 = 0;

-- step
DELETE FROM trade;

-- step
INSERT INTO trade VALUES (1, 'x', 1.0, NULL, NULL, '1'), (2, 'x', 1.00, 4, 1, '2'), (3, 'y', 2, 5, 2, NULL);
