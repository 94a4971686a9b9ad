## The public relations, and the internal views that they and recdb's own reads share.
<%namespace file="macros.sql" import="*"/>

${create_view("users")} SELECT user_id FROM user_keys;

## Postgres updates and deletes through this view without a trigger.
${create_view("items")} SELECT item_id, title, available, group_id FROM item_keys;

${create_view("item_tags")} SELECT item_id, tag FROM item_keys JOIN tag_rows USING (item_key);

${create_view("event_types")} SELECT event_type, role, weight FROM type_keys WHERE type_key <> ${UNTYPED};

${create_view("events")}
SELECT user_id, item_id, nullif(event_type, '') AS event_type, ${format_time("occurred_at")} AS occurred_at,
       nullif(order_id, '') AS order_id
FROM user_keys JOIN event_rows USING (user_key) JOIN item_keys USING (item_key) JOIN type_keys USING (type_key);

## A rating makes its event a conversion, unless the type is negative. A type's weight is fixed, else fitted, else 1.
${create_view("event_roles")}
SELECT user_key, item_key, occurred_at, type_key, rating,
       CASE WHEN rating IS NOT NULL AND role <> 'negative' THEN 'conversion' ELSE role END AS role,
       coalesce(weight, CASE WHEN type_key <> ${UNTYPED} THEN (
         SELECT value FROM build_parameters
         WHERE build_id = ${get_state("build_id")} AND name = '${TYPE_WEIGHT_PREFIX}' || event_type) END, 1.0) AS weight
FROM event_rows JOIN type_keys USING (type_key);

## Each pair's latest positive event. Unlike GROUP BY, NOT EXISTS lets a join condition reach the primary key.
${create_view("rating_pairs")}
SELECT user_key, item_key, occurred_at, coalesce(rating, ${select_latest_rating("latest")}) AS rating
FROM event_rows AS latest
WHERE ${is_positive("latest")} AND NOT EXISTS (
  SELECT 1 FROM event_rows AS later WHERE ${same_pair("later", "latest")}
  AND (${get_event_key("later")}) > (${get_event_key("latest")}) AND ${is_positive("later")});

${create_view("ratings")}
SELECT user_id, item_id, rating, ${format_time("occurred_at")} AS rated_at
FROM user_keys JOIN rating_pairs USING (user_key) JOIN item_keys USING (item_key);

${create_view("likings")}
SELECT user_id, item_id, liking
% if is_postgres:
FROM user_keys AS owner CROSS JOIN LATERAL (${select_history("owner.user_key")}) AS history
% else:
FROM (${select_history()}) AS history
% endif
JOIN item_keys USING (item_key) WHERE has_positive_event AND ${get_state("build_id")} IS NOT NULL;

${create_view("priors")}
SELECT item_id, prior FROM item_keys JOIN item_factors USING (item_key)
WHERE build_id = ${get_state("build_id")} AND available;

## The subquery makes the view read-only on Postgres.
${create_view("builds")}
SELECT build_id, ${"built_at" if is_postgres else "datetime(built_at / 1000000, 'unixepoch')"} AS built_at,
       method, settings, chosen, users, items, ratings, seconds
FROM (SELECT * FROM build_rows WHERE built_at IS NOT NULL) AS published;

${create_view("popular")}
SELECT rank, item_id, score FROM popular_rows JOIN item_keys USING (item_key)
WHERE build_id = ${get_state("build_id")} AND available;

${create_view("trending")}
SELECT days, rank, item_id, CAST(user_count AS double precision) AS score FROM trending_rows JOIN item_keys USING (item_key)
WHERE build_id = ${get_state("build_id")} AND is_best_variant = 1 AND available;

${create_view("basket_likings")}
SELECT item_id, ${get_basket_liking("item.item_key", 0)} AS liking FROM (SELECT * FROM item_keys) AS item;

${create_view("neighbour_entries")}
SELECT owner.item_id, chunk_index, entry_index, ${get_rank()} AS rank, item.item_id AS neighbour_id, item.title,
       ${get_float("similarities")} AS similarity, coalesce(nullif(${get_integer("supports")}, ${CONTENT_SUPPORT}), 0) AS support,
       CASE ${get_integer("supports")} WHEN ${CONTENT_SUPPORT} THEN 'content' ELSE 'behaviour' END AS source, item.group_id
FROM item_keys AS owner ${join_list("neighbour_lists", "owner.item_key", "similarities", "supports")}
WHERE item.available;

${create_view("neighbours")} SELECT item_id, rank, neighbour_id, similarity, support, source FROM neighbour_entries;

## A build stores no variant of the owner, but cannot know the groups that are assigned after it.
${create_view("bought_together")}
SELECT owner.item_id, ${get_rank()} AS rank, item.item_id AS other_item_id, ${get_float("scores")} AS score,
       ${get_integer("order_counts")} AS order_count
FROM item_keys AS owner ${join_list("bought_together_lists", "owner.item_key", "scores", "order_counts")}
WHERE item.available AND coalesce(item.group_id <> owner.group_id, true);

${create_view("weights")}
SELECT owner.item_id AS from_item_id, item.item_id, ${get_float("weights")} AS weight
FROM item_keys AS owner ${join_list("weight_lists", "owner.item_key", "weights")}
WHERE item.available;

## An entry's reason stands for the largest part of its score: 0 for the prior, and its own item for the own-item term.
${create_view("recommendation_entries")}
SELECT user_id, owner.user_key, item.item_key, chunk_index, entry_index, ${get_rank()} AS rank, item.item_id, item.title,
       ${get_float("scores")} AS score,
       CASE ${get_integer("reasons")} WHEN 0 THEN 'popular' WHEN item.item_key THEN 'repeat' ELSE 'neighbours' END AS source,
% if is_postgres:
       (SELECT item_id FROM item_keys WHERE item_key = entry.reasons AND available) AS because_item_id,
% else:
       reason.item_id AS because_item_id,
% endif
       is_exact, ${get_state("include_seen")} AS include_seen,
## A fresh list equals the live one. stored_lists.find_fresh_users states the same rule.
       is_exact = 1 AND NOT EXISTS (SELECT 1 FROM changes WHERE kind IN (${ALL_EVENTS}, ${ITEM_REGROUPED}))
       AND NOT EXISTS (SELECT 1 FROM changes WHERE kind = ${USER_EVENTS} AND subject_key = owner.user_key) AS is_fresh
FROM user_keys AS owner ${join_list("recommendation_lists", "owner.user_key", "scores", "reasons")}
% if not is_postgres:
LEFT JOIN item_keys AS reason ON reason.item_key = ${get_integer("reasons")} AND reason.available
% endif
WHERE item.available;

${create_view("recommendations")}
SELECT user_id, rank, item_id, score, source, because_item_id FROM recommendation_entries AS entry
WHERE NOT ${is_hidden("entry", "include_seen")};
