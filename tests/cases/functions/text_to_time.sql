-- Times that are kept as text, and the extension that drops accents.
-- option: deferred-only
CREATE EXTENSION unaccent;
CREATE TABLE event (id int PRIMARY KEY, body jsonb, day varchar(20), title text);
INSERT INTO event VALUES (1, '{"at": "2024-03-01T10:15:00Z"}', '2024-03-01', 'Éclair'), (2, '{"at": "2024-03-01 11:20"}', NULL, 'eclair'), (3, '{}', 'infinity', NULL);

-- stream: hourly
SELECT date_trunc('hour', (body ->> 'at')::timestamptz) AS hour, max(day::date) AS day, count(*) AS n FROM event GROUP BY 1;

-- stream: fields
SELECT id, at, unaccent(title) FROM event, jsonb_to_record(body) r (at timestamp);

-- step
INSERT INTO event VALUES (4, '{"at": "2024-03-01T11:45:00Z"}', '2024-02-29', 'Ñu');
