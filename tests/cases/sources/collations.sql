-- Groups, joins and orders follow the collation, in which different bytes may be equal.
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE COLLATION natural_order (provider = icu, locale = 'en-u-kn-true');
CREATE TABLE word (id int PRIMARY KEY, loose text COLLATE caseless, sorted text COLLATE natural_order);
CREATE TABLE known (loose text COLLATE caseless);
INSERT INTO word VALUES (1,'Ab','item 10'), (2,'aB','item 9'), (3,'c','Item 9'), (4,NULL,'étage'), (5,'C',NULL);
INSERT INTO known VALUES ('AB');

-- stream: groups
SELECT lower(loose) AS word, count(*) AS n, min(sorted) AS first, min(sorted COLLATE "C") AS first_bytes FROM word GROUP BY loose;

-- stream: matched
SELECT w.id, w.loose, k.loose AS spelling FROM word w LEFT JOIN known k ON k.loose = w.loose;

-- stream: places
SELECT id, rank() OVER (ORDER BY loose) AS loose, rank() OVER (ORDER BY sorted DESC) AS sorted,
       count(*) OVER (PARTITION BY loose) AS alike FROM word;

-- step
INSERT INTO word VALUES (6,'AB','item 2'), (7,'b','zebra');
INSERT INTO known VALUES ('ab'), ('c');

-- step
UPDATE word SET loose = upper(loose) WHERE id IN (1, 3);

-- step
DELETE FROM word WHERE id IN (1, 6);
DELETE FROM known WHERE loose COLLATE "C" = 'AB';
