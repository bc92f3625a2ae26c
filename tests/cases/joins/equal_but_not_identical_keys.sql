-- Indexed keys that are equal though their bytes differ: by their padding, their scale, or a cast in the condition.
CREATE TABLE account (id int PRIMARY KEY, code char(10) UNIQUE, amount numeric(10,2) UNIQUE, label varchar(20) UNIQUE);
CREATE TABLE entry (id int PRIMARY KEY, code char(5), amount numeric(10,0), free numeric, label varchar(8));
CREATE INDEX ON entry (code);
CREATE INDEX ON entry (amount);
CREATE INDEX ON entry (label);
INSERT INTO account VALUES (1, 'ab', 1, 'x'), (2, 'cd', 2, 'y  ');

-- stream: by_padding
SELECT e.id, a.id AS account FROM entry e JOIN account a ON a.code = e.code;

-- stream: by_scale
SELECT e.id, a.id AS account, b.id AS other FROM entry e JOIN account a ON a.amount = e.amount JOIN account b ON b.amount = e.free;

-- stream: by_cast
SELECT e.id, a.id AS account FROM entry e JOIN account a ON a.label::bpchar = e.label::bpchar;

-- stream: by_label
SELECT e.id, a.id AS account FROM entry e JOIN account a ON a.label = e.label;

-- step
INSERT INTO entry VALUES (1, 'ab', 1, 2.0, 'x '), (2, 'cd', 2, 1, 'y'), (3, 'ef', 3, 3.000, 'x');

-- step
INSERT INTO account VALUES (3, 'ef', 3, 'y');
DELETE FROM entry WHERE id = 1;
