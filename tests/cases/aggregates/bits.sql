-- Bitwise aggregates of each width of integer, with negative values, NULLs and groups that empty.
CREATE TABLE flags (id int PRIMARY KEY, grp int, small int2, plain int4, big int8);
INSERT INTO flags VALUES (1, 1, -32768, 6, -1), (2, 1, 5, -2147483648, 9223372036854775807), (3, 2, NULL, 0, 12), (4, 2, NULL, 7, 12);

-- stream: by_group
SELECT grp, bit_and(small) AS a, bit_or(small) AS b, bit_xor(plain) AS c, bit_or(plain) FILTER (WHERE id > 1) AS d,
       bit_and(big) AS e, bit_xor(big) AS f, bit_xor(DISTINCT big) AS g
FROM flags GROUP BY grp;

-- stream: overall
SELECT bit_and(plain) AS every_row, bit_or(big) AS any_row, bit_xor(small) AS odd FROM flags;

-- step
DELETE FROM flags WHERE id = 2;
INSERT INTO flags VALUES (5, 2, -3, -7, -9223372036854775808);

-- step
DELETE FROM flags;

-- step
INSERT INTO flags VALUES (1, 1, 3, 3, 3), (2, 1, 6, 6, 6), (3, NULL, -1, -1, -1);
