-- Two levels of partitions with a default, read whole and at each level.
CREATE TABLE m (id int NOT NULL, part int NOT NULL, v int) PARTITION BY RANGE (part);
CREATE TABLE low PARTITION OF m FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
CREATE TABLE low0 PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE low1 PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE rest PARTITION OF m DEFAULT;
INSERT INTO m SELECT g, g * 3, g FROM generate_series(1, 6) g;

-- stream: whole
SELECT part / 10 AS tens, sum(v) AS v FROM m GROUP BY 1;

-- stream: middle
SELECT id, part FROM low;

-- stream: leaf_and_root
SELECT r.id, count(*) AS n FROM rest r JOIN m ON m.v <= r.v GROUP BY 1;

-- step
UPDATE m SET part = 20 - part, id = id + 1;

-- step
INSERT INTO low VALUES (7,1,7), (8,2,8);
DELETE FROM rest WHERE v = 1;

-- step: any
TRUNCATE low;
