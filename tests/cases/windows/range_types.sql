-- RANGE frames over times, dates and floats, with NULL, NaN and infinite keys and arguments.
CREATE TABLE m (id int PRIMARY KEY, at timestamp, day date, x float8, big bigint, v numeric);
INSERT INTO m VALUES (1,'2024-01-31','2024-01-31',0.5,9223372036854775807,1), (2,'2024-02-29 12:00','2024-02-29',1,9223372036854775806,2.50),
  (3,'2024-03-30','2024-03-01','Infinity',0,4), (4,'infinity','infinity','NaN',-9223372036854775808,8), (5,NULL,NULL,NULL,NULL,16);

-- stream: by_month
SELECT id, sum(v) OVER (ORDER BY at RANGE BETWEEN '1 month' PRECEDING AND CURRENT ROW) AS total FROM m;

-- stream: by_day
SELECT id, count(v) OVER (ORDER BY day DESC RANGE BETWEEN '1 day' PRECEDING AND '30 days' FOLLOWING) AS n FROM m;

-- stream: by_number
SELECT id, avg(v) OVER (ORDER BY x RANGE BETWEEN 0.5 PRECEDING AND 0.5 FOLLOWING) AS mean,
       sum(v) OVER (ORDER BY big RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING) AS total, sum(x) OVER (ORDER BY id) AS running FROM m;

-- step
INSERT INTO m VALUES (6,'2024-03-31','2024-02-28','-Infinity',3,'NaN'), (7,'2024-02-29',NULL,1.5,NULL,'Infinity');

-- step
DELETE FROM m WHERE id IN (3, 4, 6);

-- step
UPDATE m SET v = 0.125, at = at + '1 day' WHERE id IN (1, 7);
