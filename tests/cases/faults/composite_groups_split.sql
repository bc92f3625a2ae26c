-- Only JSON_QUERY names the composite type. Once that gains an attribute, a value hashes differently
-- and must still be counted once.
-- option: from-17
CREATE TYPE place AS (city text);
CREATE TABLE parcels (id int PRIMARY KEY, label jsonb);
INSERT INTO parcels VALUES (1, '{"city": "Ayr"}');
-- stream: destinations
SELECT count(DISTINCT JSON_QUERY(label, '$' RETURNING place)) AS n FROM parcels;
-- step: any
ALTER TYPE place ADD ATTRIBUTE zip int;
-- step
INSERT INTO parcels VALUES (2, '{"city": "Ayr"}');
