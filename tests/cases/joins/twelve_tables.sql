-- Twelve tables, inner and outer, all changing at once.
DO $$ BEGIN FOR n IN 1..12 LOOP
  EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, next int)', n);
  EXECUTE format('INSERT INTO t%s SELECT g, 1 + g * %1$s %% 5 FROM generate_series(1, 5) g', n);
END LOOP; END $$;

-- stream: inner_chain
SELECT t1.id AS first, t6.id AS middle, t12.next AS last FROM t1
JOIN t2 ON t2.id = t1.next
JOIN t3 ON t3.id = t2.next
JOIN t4 ON t4.id = t3.next
JOIN t5 ON t5.id = t4.next
JOIN t6 ON t6.id = t5.next
JOIN t7 ON t7.id = t6.next
JOIN t8 ON t8.id = t7.next
JOIN t9 ON t9.id = t8.next
JOIN t10 ON t10.id = t9.next
JOIN t11 ON t11.id = t10.next
JOIN t12 ON t12.id = t11.next;

-- stream: mixed_chain
SELECT t1.id AS first, t6.id AS middle, t12.next AS last FROM t1
LEFT JOIN t2 ON t2.id = t1.next
FULL JOIN t3 ON t3.id = t2.next
JOIN t4 ON t4.id = t3.next
LEFT JOIN t5 ON t5.id = t4.next
LEFT JOIN t6 ON t6.id = t5.next
FULL JOIN t7 ON t7.id = t6.next
JOIN t8 ON t8.id = t7.next
LEFT JOIN t9 ON t9.id = t8.next
LEFT JOIN t10 ON t10.id = t9.next
FULL JOIN t11 ON t11.id = t10.next
JOIN t12 ON t12.id = t11.next;

-- step
DO $$ BEGIN FOR n IN 1..12 LOOP
  EXECUTE format('UPDATE t%s SET next = 1 + (next + id) %% 5 WHERE id %% 2 = %1$s %% 2', n);
END LOOP; END $$;

-- step
DO $$ BEGIN FOR n IN 1..12 LOOP
  EXECUTE format('DELETE FROM t%s WHERE id = %1$s', n);
END LOOP; END $$;

-- step
DO $$ BEGIN FOR n IN 1..12 LOOP
  EXECUTE format('INSERT INTO t%s VALUES (%1$s, 2) ON CONFLICT DO NOTHING', n);
END LOOP; END $$;
