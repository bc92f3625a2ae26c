-- The application goes on writing.
INSERT INTO orders VALUES (5, 2, current_date, 'paid', 70);
DELETE FROM orders WHERE status = 'cancelled';
