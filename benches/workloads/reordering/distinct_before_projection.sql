-- A costly function under DISTINCT; the 50,000 appended rows hold only 200 different arguments.
CREATE FUNCTION browser(agent text) RETURNS text IMMUTABLE PARALLEL SAFE COST 1000 LANGUAGE plpgsql
AS $$ BEGIN RETURN initcap(regexp_replace(agent, '^.*\) (\w+)/(\d+)\..*$', '\1 \2')); END $$;
CREATE TABLE requests (id int PRIMARY KEY, agent text NOT NULL);
INSERT INTO requests SELECT i, 'Mozilla/5.0 (X11; Linux) firefox/' || i % 200 || '.0' FROM generate_series(1, {rows}) i;

-- stream: result
SELECT DISTINCT browser(agent) AS browser FROM requests;

-- step
INSERT INTO requests SELECT i, 'Mozilla/5.0 (X11; Linux) firefox/' || i % 200 + {round} || '.0'
FROM generate_series({rows} + {round} * ({rows} / 20) + 1, {rows} + ({round} + 1) * ({rows} / 20)) i;
