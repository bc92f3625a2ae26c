-- JSON_OBJECT turns an enum label into text, and the label is renamed.
-- option: from-16
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TABLE notes (id int PRIMARY KEY, mood mood);
INSERT INTO notes VALUES (1, 'glad'), (2, 'sad');
-- stream: feed
SELECT id, JSON_OBJECT('mood': mood RETURNING jsonb) AS entry FROM notes;
-- step: any
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
