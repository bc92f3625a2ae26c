-- A function is replaced, and SET EXPRESSION with the same text then brings a stored generated
-- column up to date.
-- option: from-17
CREATE FUNCTION points(int) RETURNS int IMMUTABLE RETURN $1 * 2;
CREATE TABLE games (id int PRIMARY KEY, wins int, score int GENERATED ALWAYS AS (points(wins)) STORED);
INSERT INTO games VALUES (1, 4), (2, 7);
-- stream: scores
SELECT id, score FROM games;
-- step: any
CREATE OR REPLACE FUNCTION points(int) RETURNS int IMMUTABLE RETURN $1 * 3;
ALTER TABLE games ALTER COLUMN score SET EXPRESSION AS (points(wins));
-- step
INSERT INTO games VALUES (3, 1);
