## Writes through SQLite's views: validation and key lookup, then the procedures.
<%namespace name="macros" file="macros.sql" import="*"/>

<%def name="create_trigger(name, event)" filter="trim">
DROP TRIGGER IF EXISTS ${name};

CREATE TRIGGER ${name} ${event}
</%def>

## Some drivers, such as JavaScript's, send every number as a float: 42.0 is the id 42.
<%def name="normalise(id)">iif(typeof(${id}) = 'real' AND ${id} = round(${id}), CAST(${id} AS INTEGER), ${id})</%def>

<%def name="get_key(kind, id)" filter="trim">
(SELECT ${kind}_key FROM ${kind}_keys WHERE ${"event_type" if kind == "type" else f"{kind}_id"} = CAST(${normalise(id)} AS TEXT))
</%def>

<%def name="get_pair_keys(row)">${get_key("user", f"{row}.user_id")}, ${get_key("item", f"{row}.item_id")}</%def>

<%def name="check_time(time)" filter="trim">
SELECT RAISE(ABORT, 'recdb: a time must be an ISO date and time, such as 2024-05-01 12:00:00, or epoch seconds')
WHERE ${time} IS NOT NULL AND NOT coalesce(iif(
  typeof(${time}) = 'text',
  -- SQLite accepts 31 February until it has to count days.
  julianday(${time}) >= julianday('0001-01-01') AND date(substr(${time}, 1, 10), '+0 days') = substr(${time}, 1, 10),
  ${time} BETWEEN 0 AND 1e11), false)
</%def>

## SQLite's date functions stop at milliseconds, so a longer fraction is parsed separately.
<%def name="parse_time(time)" filter="trim">
CAST(CASE WHEN typeof(${time}) <> 'text' THEN round(${time} * 1000000)
  WHEN ${time} GLOB '??????????[ T]??:??:??.[0-9][0-9][0-9][0-9]*'
  THEN strftime('%s', substr(${time}, 1, 19) || ltrim(substr(${time}, 21), '0123456789')) * 1000000
       + CAST(round(CAST(substr(${time}, 20) AS REAL) * 1000000) AS INTEGER)
  ELSE CAST(round((julianday(${time}) - 2440587.5) * 86400000) AS INTEGER) * 1000 END AS INTEGER)
</%def>

<%def name="check_rating_row()" filter="trim">
INSERT INTO register_id VALUES ('user', ${normalise("NEW.user_id")}), ('item', ${normalise("NEW.item_id")});
SELECT RAISE(ABORT, 'recdb: a rating must be a finite number, or NULL for a purchase or view')
WHERE NOT (CAST(NEW.rating AS REAL) = NEW.rating AND abs(CAST(NEW.rating AS REAL)) <= ${MAX_RATING});
${check_time("NEW.rated_at")}
</%def>

## Validates an id, and creates its key if `kind` has keys.
## Not INSERT OR IGNORE: an application's INSERT OR REPLACE would override it, and give the id a new key.
<%macros:create_procedure name="register_id" parameters="kind text, id text">
  SELECT RAISE(ABORT, 'recdb: an id, tag or event type must be text or an integer of 1 to ${MAX_ID_BYTES} bytes, with no surrounding space')
  WHERE typeof(:id) NOT IN ('text', 'integer') OR length(CAST(:id AS BLOB)) NOT BETWEEN 1 AND ${MAX_ID_BYTES}
     OR instr(CAST(:id AS BLOB), x'00') OR CAST(:id AS TEXT) <> trim(:id, char(32, 9, 13, 10, 160));
  INSERT INTO user_keys (user_id) SELECT :id
  WHERE :kind = 'user' AND NOT EXISTS (SELECT 1 FROM user_keys WHERE user_id = CAST(:id AS TEXT));
  INSERT INTO item_keys (item_id) SELECT :id
  WHERE :kind = 'item' AND NOT EXISTS (SELECT 1 FROM item_keys WHERE item_id = CAST(:id AS TEXT));
</%macros:create_procedure>

<%macros:create_procedure name="register_type" parameters="name text">
  INSERT INTO register_id VALUES ('type', :name);
  INSERT INTO type_keys (event_type, role) SELECT :name, ${find_role(" :name")}
  WHERE NOT EXISTS (SELECT 1 FROM type_keys WHERE event_type = CAST(:name AS TEXT));
  SELECT RAISE(ABORT, 'recdb: there can be at most ${MAX_TYPE_KEY} event types')
  WHERE (SELECT max(type_key) FROM type_keys) > ${MAX_TYPE_KEY};
</%macros:create_procedure>

CREATE TRIGGER ratings_insert INSTEAD OF INSERT ON ratings BEGIN
  ${check_rating_row()};
  INSERT INTO store_event
  VALUES (${get_pair_keys("NEW")}, coalesce(${parse_time("NEW.rated_at")}, ${now()}), ${UNTYPED}, '', CAST(NEW.rating AS REAL));
END;

CREATE TRIGGER ratings_update INSTEAD OF UPDATE ON ratings BEGIN
  ${check_rating_row()};
  INSERT INTO update_pair VALUES (${get_pair_keys("OLD")}, ${get_pair_keys("NEW")},
    iif(NEW.rated_at IS OLD.rated_at, NULL, coalesce(${parse_time("NEW.rated_at")}, ${NO_TIME})), CAST(NEW.rating AS REAL));
END;

CREATE TRIGGER ratings_delete INSTEAD OF DELETE ON ratings BEGIN
  INSERT INTO delete_pair VALUES (${get_pair_keys("OLD")});
END;

CREATE TRIGGER events_insert INSTEAD OF INSERT ON events BEGIN
  INSERT INTO register_id VALUES ('user', ${normalise("NEW.user_id")}), ('item', ${normalise("NEW.item_id")});
  INSERT INTO register_id SELECT 'order', ${normalise("NEW.order_id")} WHERE NEW.order_id IS NOT NULL;
  INSERT INTO register_type SELECT ${normalise("NEW.event_type")} WHERE NEW.event_type IS NOT NULL;
  ${check_time("NEW.occurred_at")};
  INSERT INTO store_event VALUES (${get_pair_keys("NEW")}, coalesce(${parse_time("NEW.occurred_at")}, ${now()}),
    coalesce(${get_key("type", "NEW.event_type")}, ${UNTYPED}), coalesce(CAST(${normalise("NEW.order_id")} AS TEXT), ''), NULL);
END;

CREATE TRIGGER events_delete INSTEAD OF DELETE ON events BEGIN
  INSERT INTO delete_event VALUES (${get_pair_keys("OLD")}, coalesce(${parse_time("OLD.occurred_at")}, ${NO_TIME}),
    coalesce(${get_key("type", "OLD.event_type")}, ${UNTYPED}), coalesce(OLD.order_id, ''));
END;

CREATE TRIGGER event_types_insert INSTEAD OF INSERT ON event_types BEGIN
  INSERT INTO register_type VALUES (${normalise("NEW.event_type")});
  UPDATE event_types SET role = coalesce(NEW.role, role), weight = coalesce(NEW.weight, weight)
  WHERE event_type = CAST(${normalise("NEW.event_type")} AS TEXT);
END;

CREATE TRIGGER event_types_update INSTEAD OF UPDATE ON event_types BEGIN
  SELECT RAISE(ABORT, 'recdb: an event_type cannot be renamed') WHERE NEW.event_type IS NOT OLD.event_type;
  SELECT RAISE(ABORT, 'recdb: role must be one of ${", ".join(event_roles.ROLES)}')
  WHERE NOT coalesce(NEW.role IN ${event_roles.ROLES}, false);
  SELECT RAISE(ABORT, 'recdb: weight must be a number from 0 to ${MAX_TYPE_WEIGHT}, or NULL')
  WHERE NOT (CAST(NEW.weight AS REAL) = NEW.weight AND CAST(NEW.weight AS REAL) BETWEEN 0 AND ${MAX_TYPE_WEIGHT});
  INSERT INTO changes (kind, subject_key, row_count) SELECT ${ALL_EVENTS}, 0, 1
  WHERE NEW.role <> OLD.role OR NEW.weight IS NOT OLD.weight;
  UPDATE type_keys SET role = NEW.role, weight = NEW.weight WHERE event_type = OLD.event_type;
END;

CREATE TRIGGER event_types_delete INSTEAD OF DELETE ON event_types BEGIN
  SELECT RAISE(ABORT, 'recdb: this event type has events. Delete them first, or set its role to ignored')
  WHERE EXISTS (SELECT 1 FROM event_rows WHERE type_key = ${get_key("type", "OLD.event_type")});
  DELETE FROM type_keys WHERE event_type = OLD.event_type;
END;

CREATE TRIGGER users_update INSTEAD OF UPDATE ON users WHEN CAST(${normalise("NEW.user_id")} AS TEXT) IS NOT OLD.user_id BEGIN
  INSERT INTO register_id VALUES ('user', ${normalise("NEW.user_id")});
  INSERT INTO merge_user VALUES (${get_key("user", "OLD.user_id")}, OLD.user_id, ${get_key("user", "NEW.user_id")});
  DELETE FROM user_keys WHERE user_id = OLD.user_id;
END;

CREATE TRIGGER users_delete INSTEAD OF DELETE ON users BEGIN
  INSERT INTO clear_user VALUES (${get_key("user", "OLD.user_id")}, OLD.user_id, NULL);
  DELETE FROM user_keys WHERE user_id = OLD.user_id;
END;

CREATE TRIGGER items_insert INSTEAD OF INSERT ON items BEGIN
  INSERT INTO register_id VALUES ('item', ${normalise("NEW.item_id")});
  UPDATE items SET title = coalesce(NEW.title, title), available = coalesce(NEW.available, available),
                   group_id = coalesce(NEW.group_id, group_id)
  WHERE item_id = CAST(${normalise("NEW.item_id")} AS TEXT);
END;

CREATE TRIGGER items_update INSTEAD OF UPDATE ON items BEGIN
  SELECT RAISE(ABORT, 'recdb: an item_id cannot change. Insert the new item and move its ratings with UPDATE')
  WHERE NEW.item_id IS NOT OLD.item_id;
  SELECT RAISE(ABORT, 'recdb: available must be true or false') WHERE NOT coalesce(NEW.available IN (0, 1), false);
  SELECT RAISE(ABORT, 'recdb: a title must be text') WHERE typeof(NEW.title) = 'blob' OR instr(CAST(NEW.title AS BLOB), x'00');
  INSERT INTO register_id SELECT 'group', ${normalise("NEW.group_id")} WHERE NEW.group_id IS NOT NULL;
  UPDATE item_keys SET title = NEW.title, available = NEW.available, delisted = delisted AND NOT NEW.available,
                       group_id = ${normalise("NEW.group_id")}
  WHERE item_id = OLD.item_id;
END;

CREATE TRIGGER items_delete INSTEAD OF DELETE ON items BEGIN
  DELETE FROM item_keys WHERE item_id = OLD.item_id;
END;

${create_trigger("item_keys_update", "AFTER UPDATE ON item_keys")} WHEN ${get_state("build_id")} IS NOT NULL BEGIN
  INSERT INTO changes (kind, subject_key, row_count) SELECT ${ITEM_WITHDRAWN}, OLD.item_key, 1
  WHERE OLD.available AND NOT NEW.available;
  ${queue_regrouping()};
  ${queue_description("OLD.item_key")} AND NEW.title IS NOT OLD.title;
END;

## Events have no index by item. One lookup per user is faster than a scan.
${create_trigger("item_keys_delete", "AFTER DELETE ON item_keys")} BEGIN
  INSERT INTO changes (subject_key, row_count)
  SELECT user_key, 1 FROM event_rows WHERE user_key IN (SELECT user_key FROM user_keys) AND item_key = OLD.item_key;
  DELETE FROM event_rows
  WHERE user_key IN (SELECT subject_key FROM changes WHERE kind = ${USER_EVENTS}) AND item_key = OLD.item_key;
  DELETE FROM tag_rows WHERE item_key = OLD.item_key;
  INSERT INTO changes (kind, subject_key, row_count) VALUES (${ITEM_DELETED}, OLD.item_key, 1);
  INSERT INTO changes (kind, subject_key, row_count) SELECT ${ITEM_REGROUPED}, OLD.item_key, 1 WHERE OLD.group_id IS NOT NULL;
END;

CREATE TRIGGER item_tags_insert INSTEAD OF INSERT ON item_tags BEGIN
  INSERT INTO register_id VALUES ('item', ${normalise("NEW.item_id")}), ('tag', NEW.tag);
  INSERT INTO tag_rows VALUES (${get_key("item", "NEW.item_id")}, NEW.tag) ON CONFLICT DO NOTHING;
  ${queue_description(capture(get_key, "item", "NEW.item_id"))} AND changes();
END;

CREATE TRIGGER item_tags_delete INSTEAD OF DELETE ON item_tags BEGIN
  DELETE FROM tag_rows WHERE item_key = ${get_key("item", "OLD.item_id")} AND tag = OLD.tag;
  ${queue_description(capture(get_key, "item", "OLD.item_id"))};
END;

CREATE TRIGGER item_tags_update INSTEAD OF UPDATE ON item_tags BEGIN
  DELETE FROM item_tags WHERE item_id = OLD.item_id AND tag = OLD.tag;
  INSERT INTO item_tags VALUES (NEW.item_id, NEW.tag);
END;
