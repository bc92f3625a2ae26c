-- An aggregate, a join and a window over pgbench's accounts, refreshed by hand for now.
CREATE EXTENSION pg_trickle;

ALTER TABLE pgbench_branches ADD COLUMN region text;
UPDATE pgbench_branches SET region = (ARRAY['north', 'east', 'south', 'west'])[bid % 4 + 1];
ANALYZE pgbench_branches;

SELECT pgtrickle.create_stream_table('branch_totals', $$
    SELECT bid, count(*) AS accounts, sum(abalance) AS balance
    FROM pgbench_accounts
    GROUP BY bid
$$, schedule => 'manual');

SELECT pgtrickle.create_stream_table('region_totals', $$
    SELECT region, count(*) FILTER (WHERE abalance < 0) AS overdrawn, sum(abalance) AS balance
    FROM pgbench_accounts JOIN pgbench_branches USING (bid)
    GROUP BY region
$$, schedule => 'manual');

SELECT pgtrickle.create_stream_table('richest_accounts', $$
    SELECT *
    FROM (SELECT bid, aid, abalance,
                 row_number() OVER (PARTITION BY bid ORDER BY abalance DESC, aid) AS place
          FROM pgbench_accounts) AS ranked
    WHERE place <= 3
$$, schedule => 'manual');
