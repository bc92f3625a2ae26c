-- A parent is read with and without its children, which have columns of their own.
CREATE TABLE parent (id int, v int);
CREATE TABLE child (extra text) INHERITS (parent);
CREATE TABLE outsider (v int, id int);
INSERT INTO parent VALUES (1,10);
INSERT INTO child VALUES (2,20,'x'), (1,10,'y');
INSERT INTO outsider VALUES (50,5);

-- stream: family
SELECT id, sum(v) AS v FROM parent GROUP BY id;

-- stream: alone
SELECT id, v FROM ONLY parent;

-- step
INSERT INTO child VALUES (3,30,'z');
UPDATE parent SET v = v + 1;

-- step: any
CREATE TABLE grandchild () INHERITS (child);
INSERT INTO grandchild VALUES (4,40,'w');

-- step: any
ALTER TABLE outsider INHERIT parent;

-- step
UPDATE outsider SET v = 0;
DELETE FROM grandchild;

-- step: any
ALTER TABLE outsider NO INHERIT parent;
INSERT INTO outsider VALUES (60,6);
