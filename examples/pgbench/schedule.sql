-- From here on, nobody refreshes by hand.
SELECT pgtrickle.alter_stream_table(name, schedule => '1s') FROM pgtrickle.pgt_status();

SELECT pgtrickle.create_stream_table('activity', $$
    SELECT count(*) AS transfers, sum(delta) AS net FROM pgbench_history
$$, schedule => '100ms');
