CREATE TABLE products (
  id integer PRIMARY KEY,
  name text NOT NULL,
  department text NOT NULL,
  handle text,  -- shared by the variants of one product
  in_stock boolean NOT NULL DEFAULT true
);

CREATE TABLE orders (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer_id integer,  -- NULL for a guest
  ordered_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE order_lines (
  order_id integer REFERENCES orders ON DELETE CASCADE,
  product_id integer REFERENCES products,
  PRIMARY KEY (order_id, product_id)
);

INSERT INTO products (id, name, department) VALUES
  (1, 'Coffee beans', 'coffee'), (2, 'Filter papers', 'coffee'), (3, 'Grinder', 'coffee'), (4, 'Scales', 'coffee'),
  (5, 'Espresso tamper', 'coffee'), (6, 'Milk jug', 'coffee'),
  (11, 'Green tea', 'tea'), (12, 'Honey', 'tea'), (13, 'Teapot', 'tea'), (14, 'Strainer', 'tea'),
  (15, 'Matcha bowl', 'tea'), (16, 'Matcha whisk', 'tea'),
  (21, 'Flour', 'baking'), (22, 'Yeast', 'baking'), (23, 'Proving basket', 'baking'), (24, 'Dough scraper', 'baking'),
  (25, 'Cake tin', 'baking'), (26, 'Cooling rack', 'baking'),
  (31, 'Hot chocolate', 'seasonal'), (99, 'Postage', 'fees');

INSERT INTO products (id, name, department, handle) VALUES
  (7, 'Red mug', 'coffee', 'mug'), (8, 'Blue mug', 'coffee', 'mug'), (9, 'White mug', 'coffee', 'mug');
