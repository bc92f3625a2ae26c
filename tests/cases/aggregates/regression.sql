-- Statistics of two variables, and bitwise aggregates of strings: one row, no spread, NULLs and infinities.
CREATE TABLE point2 (id int PRIMARY KEY, grp int, x int, y float8, flags bit(10));
INSERT INTO point2 SELECT g, g % 4, CASE WHEN g % 4 = 1 THEN 7 ELSE nullif(g * g % 13, 0) END, CASE WHEN g % 4 = 2 THEN 3 ELSE g % 5 * 0.25 END, (g * 37)::bit(10)
FROM generate_series(1, 20) g;

-- stream: fits
SELECT grp, regr_count(y, x) AS n, corr(y, x), covar_pop(y, x), covar_samp(y, x), regr_avgx(y, x), regr_avgy(y, x), regr_sxx(y, x),
       regr_sxy(y, x), regr_syy(y, x), regr_slope(y, x), regr_intercept(y, x), regr_r2(y, x), covar_pop(x, 60 / id) FILTER (WHERE id BETWEEN 1 AND 9) AS early,
       bit_and(flags), bit_or(flags), bit_xor(flags::varbit)
FROM point2 GROUP BY ROLLUP (grp);

-- stream: unbounded
SELECT covar_pop(CASE WHEN id = 3 THEN 'Infinity' ELSE y END, x), regr_avgy(CASE WHEN id = 3 THEN 'Infinity' ELSE y END, x) FROM point2;

-- step
DELETE FROM point2 WHERE grp = 3 AND id > 3;
UPDATE point2 SET y = NULL, flags = NULL WHERE grp = 0;

-- step
DELETE FROM point2;

-- step
INSERT INTO point2 VALUES (1, 1, 1, 2, B'1010101010'), (2, 1, 2, 4.5, B'1110000001'), (3, 2, 5, 1, NULL);
