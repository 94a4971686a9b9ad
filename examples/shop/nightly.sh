#!/bin/sh
# Synchronises recdb with the shop's tables, in the database that RECDB_URL names.
set -eu

# A cancelled order is absent from the query result, so --sync removes it. --remove-app-writes extends that to the
# purchases that the checkout recorded since the last run. Views and dismissals are other event types, and are kept.
recdb ingest --sync --remove-app-writes --no-refresh --default-event-type purchase --query "
  SELECT customer_id, product_id, order_id, ordered_at
  FROM orders JOIN order_lines ON order_id = orders.id JOIN products ON products.id = product_id
  WHERE department <> 'fees'"

# Products are second, so that those in old orders but no longer sold also become unavailable.
recdb ingest --sync --no-refresh --items-query "
  SELECT id, name, department AS tags, handle AS group_id, in_stock AND department <> 'fees' AS available FROM products"

recdb build
