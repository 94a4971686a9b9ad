-- Simulates 120 days of orders, which end now.

-- A number in [0, 1) that depends only on `keys`. The sequence of random() differs between Postgres versions.
CREATE FUNCTION pg_temp.get_uniform(VARIADIC keys integer[]) RETURNS float8
LANGUAGE sql RETURN ('x' || left(md5(keys::text), 7))::bit(28)::integer / 2 ^ 28;

-- 900 customers, and 30 guests who order as often.
INSERT INTO orders (customer_id, ordered_at)
SELECT CASE WHEN customer <= 900 THEN customer END,
       now() - ceil(pg_temp.get_uniform(1, customer, order_index) * 120 * 24 * 60) * interval '1 minute' AS ordered_at
FROM generate_series(1, 930) AS customer, generate_series(1, 2 + customer % 4) AS order_index
ORDER BY ordered_at, customer;

-- An order holds most of one bundle, and every third order a second one. Only consumables are bought again.
-- One order in ten is from outside the customer's usual department.
WITH bundles (department_index, probability_range, is_consumable, product_ids) AS (VALUES
  (0, numrange(0, 0.5), true, '{1, 2}'::integer[]), (0, '[0.5, 0.7)', false, '{3, 4}'),
  (0, '[0.7, 0.85)', false, '{5, 6}'), (0, '[0.85, 1)', false, '{7, 8, 9}'),
  (1, '[0, 0.5)', true, '{11, 12}'), (1, '[0.5, 0.8)', false, '{13, 14}'), (1, '[0.8, 1)', false, '{15, 16}'),
  (2, '[0, 0.5)', true, '{21, 22}'), (2, '[0.5, 0.8)', false, '{23, 24}'), (2, '[0.8, 1)', false, '{25, 26}')
), lines AS (
  SELECT id, product_id, is_consumable, rank() OVER (PARTITION BY customer_id, product_id ORDER BY id) AS purchase_number
  FROM orders JOIN bundles ON (
      probability_range @> pg_temp.get_uniform(2, id)::numeric
      OR id % 3 = 0 AND probability_range @> pg_temp.get_uniform(6, id)::numeric)
    AND department_index = CASE WHEN pg_temp.get_uniform(3, id) < 0.9 THEN coalesce(customer_id, id) ELSE id / 3 END % 3,
  unnest(product_ids) AS product_id
  WHERE product_id = product_ids[1] OR pg_temp.get_uniform(4, id, product_id) < 0.8
)
INSERT INTO order_lines SELECT id, product_id FROM lines WHERE is_consumable OR purchase_number = 1;

-- Hot chocolate is in 40% of the last week's orders, and postage is in every order.
INSERT INTO order_lines
SELECT id, 31 FROM orders WHERE ordered_at > now() - interval '168 hours' AND pg_temp.get_uniform(5, id) < 0.4;
DELETE FROM orders WHERE id NOT IN (SELECT order_id FROM order_lines);
INSERT INTO order_lines SELECT id, 99 FROM orders;
