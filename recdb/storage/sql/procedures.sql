## The write rules, on keys, for both dialects. Each dialect's triggers validate values, look up keys and call these.
<%namespace name="macros" file="macros.sql" import="*"/>
<%
event = "user_key integer, item_key integer, occurred_at timestamptz, type_key integer, order_id text"
is_pair = "user_key = :user_key AND item_key = :item_key"
event_columns = "user_key, item_key, occurred_at, type_key, order_id"
%>

## A new rating replaces the pair's old one. An event that has a type or an order outlives its rating.
<%macros:create_procedure name="store_event" parameters="${event}, rating float8">
  UPDATE event_rows SET rating = NULL
  WHERE :rating IS NOT NULL AND ${is_pair} AND rating IS NOT NULL AND (type_key <> ${UNTYPED} OR order_id <> '');
  DELETE FROM event_rows WHERE :rating IS NOT NULL AND ${is_pair} AND rating IS NOT NULL;
  INSERT INTO event_rows (${event_columns}, origin, rating)
  VALUES (:user_key, :item_key, :occurred_at, :type_key, :order_id, ${APPLICATION}, :rating)
  ON CONFLICT (${event_columns}) DO UPDATE SET rating = excluded.rating, origin = excluded.origin
  WHERE excluded.rating IS NOT NULL;
  INSERT INTO changes (subject_key, row_count) VALUES (:user_key, 1);
</%macros:create_procedure>

<%macros:create_procedure name="delete_event" parameters="${event}">
  DELETE FROM event_rows WHERE ${is_pair} AND occurred_at = :occurred_at AND type_key = :type_key AND order_id = :order_id;
  INSERT INTO changes (subject_key, row_count) VALUES (:user_key, 1);
</%macros:create_procedure>

<%macros:create_procedure name="move_event"
    parameters="${event}, new_user_key integer, new_item_key integer, new_time timestamptz, new_rating float8">
  DELETE FROM event_rows WHERE ${is_pair} AND occurred_at = :occurred_at AND type_key = :type_key AND order_id = :order_id;
  INSERT INTO changes (subject_key, row_count) SELECT :user_key, 1 WHERE :new_user_key <> :user_key;
  ${call("store_event", ":new_user_key, :new_item_key, :new_time, :type_key, :order_id, :new_rating")};
</%macros:create_procedure>

## UPDATE on `ratings`. The pair's primary event gets the rating and the time, and no other event stays later than that.
## new_time is NULL if the time did not change.
<%
primary = f"FROM event_rows AS event WHERE {is_pair} AND {capture(is_positive, 'event')} ORDER BY {capture(by_precedence)} LIMIT 1"
is_too_late = f"occurred_at > :new_time AND {capture(is_positive, 'other')}"
target = f"{event_columns}, :new_user_key, :new_item_key"
%>
<%macros:create_procedure name="update_pair"
    parameters="user_key integer, item_key integer, new_user_key integer, new_item_key integer, new_time timestamptz, new_rating float8">
  ${call("move_event", f"{target}, CASE WHEN {is_too_late} THEN :new_time ELSE occurred_at END, NULL")}
  FROM event_rows AS other
  WHERE ${is_pair} AND (${get_event_key("other")}) <> (SELECT ${get_event_key("event")} ${primary})
    AND (:new_user_key <> :user_key OR :new_item_key <> :item_key OR rating IS NOT NULL OR ${is_too_late});
  ${call("move_event", f"{target}, coalesce(:new_time, occurred_at), :new_rating")} FROM (SELECT * ${primary}) AS event;
</%macros:create_procedure>

<%macros:create_procedure name="delete_pair" parameters="user_key integer, item_key integer">
  DELETE FROM event_rows WHERE ${is_pair} AND ${is_positive("event_rows")};
  INSERT INTO changes (subject_key, row_count) VALUES (:user_key, 1);
</%macros:create_procedure>

## Deletes a user's rows, apart from the id. The tombstone makes an ingest skip the old rows, or move them to target_key.
<%macros:create_procedure name="clear_user" parameters="user_key integer, user_id text, target_key integer">
  INSERT INTO changes (kind, subject_key, row_count)
  SELECT CASE WHEN :target_key IS NULL THEN ${USER_ERASED} ELSE ${USER_EVENTS} END, :user_key,
         CASE WHEN :target_key IS NULL THEN count(*) ELSE 0 END
  FROM event_rows WHERE user_key = :user_key;
  DELETE FROM event_rows WHERE user_key = :user_key;
  DELETE FROM new_item_users WHERE user_key = :user_key;
  DELETE FROM recommendation_lists WHERE owner_key = :user_key AND build_id IN (SELECT build_id FROM build_arrays);
  UPDATE tombstones SET target_key = :target_key WHERE target_key = :user_key;
% if is_postgres:
  INSERT INTO tombstones (user_hash, deleted_at, target_key)
  VALUES (encode(sha256(convert_to(${get_state("salt")} || :user_id, 'UTF8')), 'hex'), clock_timestamp(), :target_key);
% else:
  INSERT INTO tombstones (user_id, deleted_at, target_key) VALUES (:user_id, ${now()} + 999, :target_key);
% endif
</%macros:create_procedure>

## Events keep their origin, since the tombstone lets an ingest find them under the target. If both users rated an item,
## the later rating counts, unless its time is in the future.
<%
is_replaced = f"""user_key = :target_key AND rating IS NOT NULL AND ({capture(get_event_key, 'event_rows')}) <> (
    SELECT {capture(get_event_key, 'rated')} FROM event_rows AS rated WHERE {capture(same_pair, 'rated', 'event_rows')} AND rating IS NOT NULL
    ORDER BY occurred_at > {capture(now)} + {"interval '1 day'" if is_postgres else MICROSECONDS_PER_DAY}, {capture(by_precedence)} LIMIT 1)"""
%>
<%macros:create_procedure name="merge_user" parameters="user_key integer, user_id text, target_key integer">
  INSERT INTO changes (subject_key, row_count) SELECT :target_key, count(*) FROM event_rows WHERE user_key = :user_key;
  INSERT INTO event_rows (${event_columns}, origin, rating)
  SELECT :target_key, item_key, occurred_at, type_key, order_id, origin, rating FROM event_rows WHERE user_key = :user_key
  ON CONFLICT (${event_columns}) DO UPDATE SET rating = excluded.rating, origin = excluded.origin
  WHERE event_rows.rating IS NULL AND excluded.rating IS NOT NULL;
  UPDATE event_rows SET rating = NULL WHERE ${is_replaced} AND (type_key <> ${UNTYPED} OR order_id <> '');
  DELETE FROM event_rows WHERE ${is_replaced};
  ${call("clear_user", ":user_key, :user_id, :target_key")};
</%macros:create_procedure>
