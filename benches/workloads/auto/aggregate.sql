-- One row in every {stride} changes, under an aggregate of 1,000 groups.
CREATE TABLE facts (id int PRIMARY KEY, grp int NOT NULL, amount int);
INSERT INTO facts SELECT i, i % 1000, i % 9973 FROM generate_series(1, {rows}) i;

-- stream: result
SELECT grp, sum(amount) AS total, count(*) AS n FROM facts GROUP BY grp;

-- step
UPDATE facts SET amount = amount + 1 WHERE (id + {round}) % {stride} = 0;
