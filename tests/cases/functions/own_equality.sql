-- The forms that compare with no operator in sight, over a type whose equality ignores case.
CREATE EXTENSION citext;
CREATE TABLE member (id int PRIMARY KEY, mail citext, former citext);
INSERT INTO member VALUES (1, 'First', 'first'), (2, '', NULL), (3, 'NONE', 'third'), (4, NULL, NULL);

-- stream: compared
SELECT id, nullif(mail, 'none') AS mail, mail IS DISTINCT FROM former AS changed,
       CASE mail WHEN 'FIRST' THEN 1 WHEN CASE former WHEN 'THIRD' THEN 'none'::citext END THEN 2 END AS kind
FROM member;

-- stream: joined
SELECT a.id, b.id AS other FROM member a JOIN member b ON a.mail IS NOT DISTINCT FROM b.former;

-- step
UPDATE member SET mail = 'THIRD', former = 'Third' WHERE id = 2;
