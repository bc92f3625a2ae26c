-- Functions that ignore their frame, in a window whose frame has a RANGE offset.
CREATE TABLE t (id int PRIMARY KEY, v int);
INSERT INTO t SELECT i * 2, i % 4 FROM generate_series(1, 10) i;

-- stream: shared_window
SELECT id, sum(v) OVER w AS near, lag(v) OVER w AS before, rank() OVER w AS place, row_number() OVER w AS n
FROM t WINDOW w AS (ORDER BY id RANGE BETWEEN 3 PRECEDING AND 3 FOLLOWING);

-- step
INSERT INTO t VALUES (5, 9);
DELETE FROM t WHERE id = 12;
