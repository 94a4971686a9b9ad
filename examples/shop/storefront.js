// A storefront on recdb's SQL interface. storefront.py has the same pages in Python, and README.md lists the commands.

import pg from "pg";

const PAGE_SIZE = 3;

/** Return a query for the titles of the best `candidates` (item_id, score), with one variant of each product. */
const selectBestVariants = (candidates) => `
  SELECT title FROM (
    SELECT title, item_id, group_id, score,
           row_number() OVER (PARTITION BY group_id ORDER BY score DESC, item_id) AS variant_rank
    FROM (${candidates}) AS candidates JOIN recdb.items USING (item_id)
  ) AS variants
  WHERE group_id IS NULL OR variant_rank = 1 ORDER BY score DESC, item_id LIMIT ${PAGE_SIZE}`;

const RECOMMENDATIONS = `
  SELECT title FROM recdb.recommend_items(user_id => $1, items => $2, skip => $3, n => ${PAGE_SIZE}) ORDER BY rank`;

const SIMILAR = selectBestVariants(`
  SELECT neighbour_id AS item_id, similarity AS score FROM recdb.neighbours WHERE item_id = $1`);

// A cart's score is the sum over its items. The items themselves and their variants are excluded.
const BOUGHT_TOGETHER = selectBestVariants(`
  SELECT other_item_id AS item_id, sum(score) AS score
  FROM recdb.bought_together AS pair JOIN recdb.items AS other ON other.item_id = other_item_id
  WHERE pair.item_id = ANY($1) AND NOT EXISTS (
    SELECT FROM recdb.items AS cart
    WHERE cart.item_id = ANY($1) AND (cart.item_id = other.item_id OR cart.group_id = other.group_id))
  GROUP BY other_item_id`);

const BUY_AGAIN = `
  SELECT title FROM recdb.buy_again JOIN recdb.items USING (item_id)
  WHERE user_id = $1 ORDER BY rank LIMIT ${PAGE_SIZE}`;

const TRENDING = `
  SELECT title FROM recdb.trending JOIN recdb.items USING (item_id)
  WHERE days = $1 AND ($2::text IS NULL OR item_id IN (SELECT item_id FROM recdb.item_tags WHERE tag = $2))
  ORDER BY rank LIMIT ${PAGE_SIZE}`;

// A server keeps one pool for all requests.
const pool = new pg.Pool({ connectionString: process.env.RECDB_URL });

async function readTitles(query, ...parameters) {
  const { rows } = await pool.query(query, parameters);
  return rows.map((row) => row.title);
}

async function recordEvent(user, product, type) {
  // An event creates an unknown item, which would then be recommended.
  const { rowCount } = await pool.query(
    `INSERT INTO recdb.events (user_id, item_id, event_type)
     SELECT $1, item_id, $3 FROM recdb.items WHERE item_id = $2`,
    [user, product, type],
  );
  if (rowCount === 0) throw new RangeError(`Unknown product: ${product}`);
}

async function runTransaction(callback) {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await callback(client);
    await client.query("COMMIT");
  } catch (error) {
    await client.query("ROLLBACK");
    throw error;
  } finally {
    client.release();
  }
}

async function showHome(user, pageNumber = 1) {
  return {
    "For you": await readTitles(RECOMMENDATIONS, user, null, (pageNumber - 1) * PAGE_SIZE),
    ...(await showTrending()),
  };
}

async function showProduct(user, product) {
  await recordEvent(user, product, "view");
  return {
    "Bought together": await readTitles(BOUGHT_TOGETHER, [product]),
    Similar: await readTitles(SIMILAR, product),
  };
}

async function showCart(user, ...products) {
  return {
    "Bought together": await readTitles(BOUGHT_TOGETHER, products),
    "You may also like": await readTitles(RECOMMENDATIONS, user, products, 0),
  };
}

async function showReorder(user) {
  return { "Buy again": await readTitles(BUY_AGAIN, user) };
}

async function showTrending(days = 7, department = null) {
  return { Trending: await readTitles(TRENDING, days, department) };
}

async function placeOrder(customer, ...products) {
  await runTransaction(async (client) => {
    const { rows } = await client.query("INSERT INTO orders (customer_id) VALUES ($1) RETURNING id", [customer]);
    await client.query("INSERT INTO order_lines SELECT $1, unnest($2::integer[])", [rows[0].id, products]);
    // With the order's id and time, nightly.sh matches these events.
    await client.query(
      `INSERT INTO recdb.events (user_id, item_id, event_type, occurred_at, order_id)
       SELECT customer_id, product_id, 'purchase', ordered_at, id
       FROM orders JOIN order_lines ON order_id = id WHERE id = $1`,
      [rows[0].id],
    );
  });
}

async function addProduct(product, name, department) {
  await runTransaction(async (client) => {
    await client.query("INSERT INTO products (id, name, department) VALUES ($1, $2, $3)", [product, name, department]);
    await client.query("INSERT INTO recdb.items (item_id, title) VALUES ($1, $2)", [product, name]);
    await client.query("INSERT INTO recdb.item_tags (item_id, tag) VALUES ($1, $2)", [product, department]);
  });
}

async function logIn(visitor, customer) {
  await pool.query("UPDATE recdb.users SET user_id = $2 WHERE user_id = $1", [visitor, customer]);
}

async function dismissProduct(user, product) {
  await recordEvent(user, product, "not_interested");
}

const COMMANDS = new Map([
  ["home", showHome],
  ["product", showProduct],
  ["cart", showCart],
  ["reorder", showReorder],
  ["trending", showTrending],
  ["checkout", placeOrder],
  ["add-product", addProduct],
  ["login", logIn],
  ["not-interested", dismissProduct],
]);

const [command, ...parameters] = process.argv.slice(2);
if (!COMMANDS.has(command)) {
  console.error(`Usage: storefront.js ${[...COMMANDS.keys()].join("|")} [ARGUMENT...]`);
  process.exit(1);
}
await using cleanup = new AsyncDisposableStack();
cleanup.defer(() => pool.end());
const page = (await COMMANDS.get(command)(...parameters)) ?? {};
for (const [heading, titles] of Object.entries(page)) console.log(`${heading}: ${titles.join(" | ")}`);
