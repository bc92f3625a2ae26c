-- Whole-row references, a query that reads no column, and values stored out of line.
CREATE TABLE doc (id int PRIMARY KEY, version int, body text);
ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
INSERT INTO doc SELECT g, 1, repeat(md5(g::text), 300) FROM generate_series(1, 3) g;

-- stream: whole
SELECT d AS doc, md5(d::text) AS digest FROM doc d;

-- stream: no_column
SELECT 1 AS one FROM doc;

-- stream: no_table
SELECT g, g * 2 AS twice FROM generate_series(1, 3) g;

-- step
UPDATE doc SET version = 2 WHERE id = 1;

-- step
UPDATE doc SET body = body || '.' WHERE id = 2;
DELETE FROM doc WHERE id = 3;
INSERT INTO doc VALUES (4, 1, NULL);
