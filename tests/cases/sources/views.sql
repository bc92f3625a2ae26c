-- Views over views, with an aggregate and an outer join inside.
CREATE TABLE shop (id int PRIMARY KEY, town text);
CREATE TABLE sale (id int PRIMARY KEY, shop int, amount int);
INSERT INTO shop VALUES (1,'a'), (2,'a'), (3,NULL);
INSERT INTO sale VALUES (1,1,5), (2,1,7), (3,3,NULL), (4,9,1);
CREATE VIEW takings (shop, total) AS SELECT shop, sum(amount) FROM sale GROUP BY shop;
CREATE VIEW report AS SELECT s.*, coalesce(t.total, 0) AS total FROM shop s LEFT JOIN takings t ON t.shop = s.id;

-- stream: result
SELECT a.town, sum(a.total) AS total, count(b.id) AS richer FROM report a LEFT JOIN report b ON b.total > a.total GROUP BY 1;

-- step
INSERT INTO sale VALUES (5,2,20);
UPDATE shop SET id = 9 WHERE id = 3;

-- step
DELETE FROM sale WHERE shop = 1;
