-- One partition's stored generated column is given a new expression.
-- option: from-17
CREATE TABLE sales (id int, region text, net int, gross int GENERATED ALWAYS AS (net * 2) STORED) PARTITION BY LIST (region);
CREATE TABLE sales_north PARTITION OF sales FOR VALUES IN ('north');
CREATE TABLE sales_south PARTITION OF sales FOR VALUES IN ('south');
INSERT INTO sales VALUES (1, 'north', 10), (2, 'north', 20), (3, 'south', 30);
-- stream: takings
SELECT region, sum(gross) AS gross FROM sales GROUP BY region;
-- step: any
ALTER TABLE sales_north ALTER COLUMN gross SET EXPRESSION AS (net * 3);
-- step
INSERT INTO sales VALUES (4, 'north', 5);
