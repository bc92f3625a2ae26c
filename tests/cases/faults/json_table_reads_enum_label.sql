-- JSON_TABLE turns text into an enum value, and a rename makes the text a label.
-- option: from-17
CREATE TYPE size AS ENUM ('small', 'big');
CREATE TABLE orders (id int PRIMARY KEY, lines jsonb);
INSERT INTO orders VALUES (1, '[{"size": "small"}, {"size": "large"}]'), (2, '[{"size": "big"}]');
-- stream: sizes
SELECT id, size FROM orders, JSON_TABLE(lines, '$[*]' COLUMNS (size size PATH '$.size')) l;
-- step: any
ALTER TYPE size RENAME VALUE 'big' TO 'large';
