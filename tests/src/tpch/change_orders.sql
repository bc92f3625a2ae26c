-- Changes 0.1% of the orders and their line items, scattered over the table: a third are
-- inserted as dearer copies of others, a third updated and a third deleted.
CREATE TEMP TABLE picked ON COMMIT DROP AS
SELECT key, row_number() OVER () % 3 AS fate, (SELECT max(o_orderkey) FROM orders) + row_number() OVER () AS new_key
FROM (SELECT o_orderkey AS key FROM orders ORDER BY hashint4(o_orderkey + {round} * 1000003), 1
      LIMIT (SELECT greatest(count(*) / 1000, 3) FROM orders)) sample;
ANALYZE picked;

INSERT INTO orders
SELECT new_key, o_custkey, o_orderstatus, o_totalprice + 1, o_orderdate, o_orderpriority, o_clerk, o_shippriority, o_comment
FROM orders JOIN picked ON key = o_orderkey AND fate = 0;
INSERT INTO lineitem
SELECT new_key, l_partkey, l_suppkey, l_linenumber, l_quantity, l_extendedprice + 1, l_discount, l_tax, l_returnflag,
       l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct, l_shipmode, l_comment
FROM lineitem JOIN picked ON key = l_orderkey AND fate = 0;

UPDATE orders SET o_totalprice = o_totalprice + 10, o_orderdate = o_orderdate + 7
FROM picked WHERE key = o_orderkey AND fate = 1;
UPDATE lineitem SET l_quantity = l_quantity + 1, l_extendedprice = l_extendedprice + 10,
                    l_shipdate = l_shipdate + 7, l_receiptdate = l_receiptdate + 7
FROM picked WHERE key = l_orderkey AND fate = 1;

DELETE FROM lineitem USING picked WHERE key = l_orderkey AND fate = 2;
DELETE FROM orders USING picked WHERE key = o_orderkey AND fate = 2;
