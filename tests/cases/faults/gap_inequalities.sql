-- 02:45 does not exist on this day, and is a later instant than 03:15.
SET TIME ZONE 'America/New_York';
SET enable_mergejoin = off;
SET enable_indexscan = off;
SET enable_indexonlyscan = off;
SET enable_bitmapscan = off;
CREATE TABLE alarms (id int PRIMARY KEY, at timestamptz);
CREATE TABLE rings (id int PRIMARY KEY, local_time timestamp);
CREATE INDEX ON rings (local_time);
INSERT INTO alarms VALUES (1, '2024-03-10 07:00+00');
INSERT INTO rings VALUES (1, '2024-03-10 02:45'), (2, '2024-03-10 03:15'), (3, '2024-03-10 03:45'), (4, '2024-03-10 01:15');

-- stream: later
SELECT id FROM rings WHERE local_time > (SELECT max(at) FROM alarms);

-- stream: earlier
SELECT a.id AS alarm, r.id AS ring FROM alarms a LEFT JOIN rings r ON a.at >= r.local_time;

-- stream: rung
SELECT id, at IN (SELECT local_time FROM rings) AS rung FROM alarms;

-- stream: expected
SELECT r.id AS ring, a.id AS alarm FROM rings r FULL JOIN alarms a ON r.local_time::timestamptz = a.at;

-- step
INSERT INTO alarms VALUES (2, '2024-03-10 07:30+00');

-- step
INSERT INTO alarms VALUES (3, '2024-03-10 07:45+00');

-- step
DELETE FROM rings WHERE id = 3;
