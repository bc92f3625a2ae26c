-- Identical rows on both sides of the last wanted rank, under an order that repeats the partition's key.
CREATE TABLE vote (seat int, party int);
INSERT INTO vote VALUES (3, 2), (3, 1), (0, 3), (0, 3), (0, 3), (3, 3), (NULL, 0), (NULL, 0);

-- stream: result
SELECT * FROM (SELECT seat, party, row_number() OVER (PARTITION BY party ORDER BY seat, party DESC) AS n FROM vote) v WHERE n <= 2;

-- step
UPDATE vote SET party = 2 WHERE ctid = (SELECT min(ctid) FROM vote WHERE seat = 0);
UPDATE vote SET party = 3 WHERE seat IS NULL;

-- step
DELETE FROM vote WHERE ctid = (SELECT min(ctid) FROM vote WHERE seat = 0 AND party = 3);
