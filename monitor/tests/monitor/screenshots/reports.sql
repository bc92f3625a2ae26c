-- 197 more, in chains over the shop, with one that fails and two that are suspended.
SELECT pgtrickle.create_stream_table('region_' || i, format(
    'SELECT customer, sum(amount) AS total FROM orders JOIN customers ON customers.id = customer
     WHERE region = %s GROUP BY customer', i), '10s')
FROM generate_series(0, 39) i;

SELECT pgtrickle.create_stream_table(format('region_%s_best', i),
    format('SELECT max(total) AS best FROM region_%s', i), '30s')
FROM generate_series(0, 39) i;

DO $$
BEGIN
    FOR i IN 1..29 LOOP
        EXECUTE format('CREATE TABLE site_%s (id int PRIMARY KEY, page int)', i);
        EXECUTE format('INSERT INTO site_%s SELECT g, g %% 9 FROM generate_series(1, 99) g', i);
        PERFORM pgtrickle.create_stream_table(format('site_%s_pages', i),
            format('SELECT page, count(*) AS visits FROM site_%s GROUP BY page', i), '5s');
        PERFORM pgtrickle.create_stream_table(format('site_%s_%s', i, measure),
            format('SELECT %s(visits) AS visits FROM site_%s_pages', measure, i), '1m')
        FROM unnest('{sum,avg,max}'::text[]) measure;
    END LOOP;
END
$$;

SELECT pgtrickle.create_stream_table('order_shares',
    'SELECT id, 100 / amount AS share FROM orders WHERE id > 20000', '5s');
SELECT pgtrickle.alter_stream_table(name, status => 'SUSPENDED')
FROM unnest('{region_7_best,site_2_avg}'::text[]) name;
