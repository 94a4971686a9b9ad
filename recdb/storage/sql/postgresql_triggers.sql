## Writes through Postgres's views: validation, locks and key lookup, then the procedures.
<%namespace file="macros.sql" import="*"/>
<% ID_COLUMNS = {"user": "user_id", "item": "item_id", "type": "event_type"} %>

## A trigger function runs as its owner, so an application's role needs privileges on the views alone.
## It finds its schema when called, so that renaming the schema is safe.
<%def name="create_trigger_function(name, variables='')" filter="trim">
CREATE OR REPLACE FUNCTION ${name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE ${variables} path text := set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
BEGIN
  ${capture(caller.body).strip()}
END $$;

REVOKE EXECUTE ON FUNCTION ${name} FROM PUBLIC;
</%def>

<%def name="create_trigger(name, events, relation, options='FOR EACH ROW', kind='')" filter="trim">
DROP TRIGGER IF EXISTS ${name} ON ${relation};

CREATE ${kind} TRIGGER ${name} ${events} ON ${relation} ${options} EXECUTE FUNCTION ${name.partition("_on_")[0]}();
</%def>

<%def name="reject(message)">RAISE check_violation USING MESSAGE = 'recdb: ${message}'</%def>

CREATE OR REPLACE FUNCTION check_id(id text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
  IF id IS NULL OR octet_length(id) NOT BETWEEN 1 AND ${MAX_ID_BYTES} OR id <> btrim(id, E' \t\r\n' || chr(160)) THEN
    ${reject(f"an id, tag or event type must be text of 1 to {MAX_ID_BYTES} bytes, with no surrounding space")};
  END IF;
  RETURN id;
END $$;

CREATE OR REPLACE FUNCTION check_time(value timestamptz) RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
  IF value NOT BETWEEN '0001-01-01 UTC' AND '9999-12-31 23:59:59.999999 UTC' THEN
    ${reject("a time must be in the years 1 to 9999")};
  END IF;
  RETURN value;
END $$;

% for kind, id in ID_COLUMNS.items():
## KEY SHARE does what a foreign key would: deleting the id waits for this transaction, then deletes its rows too.
CREATE OR REPLACE FUNCTION find_${kind}_key(id text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE key integer;
BEGIN
  SELECT ${kind}_key INTO key FROM ${kind}_keys WHERE ${id} = id ORDER BY pending_key DESC LIMIT 1 FOR KEY SHARE;
  RETURN key;
END $$;

## Transactions that create the same ids in different orders would deadlock on the unique index. So a new id is
## pending, unique to its transaction, until commit_ids runs at commit. No other transaction ever sees a pending id.
CREATE OR REPLACE FUNCTION ensure_${kind}_key(id text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE key integer := find_${kind}_key(id);
BEGIN
  IF key IS NOT NULL THEN RETURN key; END IF;
  key := nextval('${kind}_keys_${kind}_key_seq'::text);
% if kind == "type":
  IF key > ${MAX_TYPE_KEY} THEN ${reject(f"there can be at most {MAX_TYPE_KEY} event types")}; END IF;
  INSERT INTO type_keys (type_key, event_type, pending_key, role) VALUES (key, check_id(id), key, ${find_role("id")});
% else:
  INSERT INTO ${kind}_keys (${kind}_key, ${id}, pending_key) VALUES (key, check_id(id), key);
% endif
  RETURN key;
END $$;

% endfor
## The first call in a transaction commits all its pending ids. Locks are taken in one order, so they cannot deadlock.
## Where another transaction has committed the same id meanwhile, this one's rows move to that key.
<%self:create_trigger_function name="commit_ids" variables="duplicate record;">
% for kind in ID_COLUMNS:
  IF TG_TABLE_NAME = '${kind}_keys' THEN
    IF NOT EXISTS (SELECT FROM ${kind}_keys WHERE ${kind}_key = NEW.pending_key AND pending_key <> 0) THEN RETURN NULL; END IF;
  END IF;
% endfor
  PERFORM pg_advisory_xact_lock('user_keys'::text::regclass::oid::integer, bucket) FROM (
    ${" UNION ".join(f"SELECT hashtext({id}) & 31 AS bucket FROM {kind}_keys WHERE pending_key <> 0" for kind, id in ID_COLUMNS.items())}
    ORDER BY 1) AS buckets;
% for kind, id in ID_COLUMNS.items():
  FOR duplicate IN
    SELECT pending.*, existing.${kind}_key AS existing_key FROM ${kind}_keys AS pending, LATERAL (
      SELECT * FROM ${kind}_keys WHERE ${id} = pending.${id} AND pending_key = 0 FOR KEY SHARE) AS existing
    WHERE pending.pending_key <> 0
  LOOP
    WITH moved AS (
      DELETE FROM event_rows WHERE ${kind}_key = duplicate.${kind}_key
      AND user_key IN (SELECT subject_key FROM changes WHERE kind = ${USER_EVENTS}) RETURNING *)
    INSERT INTO event_rows
    SELECT ${"user_key, item_key, occurred_at, type_key".replace(f"{kind}_key", "duplicate.existing_key")}, order_id, origin, rating
    FROM moved ON CONFLICT ON CONSTRAINT event_rows_pkey DO UPDATE SET rating = excluded.rating WHERE excluded.rating IS NOT NULL;
% if kind == "user":
    UPDATE changes SET subject_key = duplicate.existing_key WHERE kind = ${USER_EVENTS} AND subject_key = duplicate.user_key;
    UPDATE tombstones SET target_key = duplicate.existing_key WHERE target_key = duplicate.user_key;
% elif kind == "item":
    INSERT INTO tag_rows SELECT duplicate.existing_key, tag FROM tag_rows WHERE item_key = duplicate.item_key ON CONFLICT DO NOTHING;
% endif
    DELETE FROM ${kind}_keys WHERE ${kind}_key = duplicate.${kind}_key;
% if kind == "item":
    INSERT INTO items VALUES (duplicate.item_id, duplicate.title, nullif(duplicate.available, true), duplicate.group_id);
% elif kind == "type":
    UPDATE type_keys SET role = duplicate.role, weight = duplicate.weight WHERE type_key = duplicate.existing_key
    AND (duplicate.weight IS NOT NULL OR duplicate.role <> ${find_role("event_type")});
% endif
  END LOOP;
  BEGIN
    UPDATE ${kind}_keys SET pending_key = 0 WHERE pending_key <> 0;
  EXCEPTION WHEN unique_violation THEN  -- Above READ COMMITTED, the other transaction's id was not visible.
    RAISE serialization_failure USING MESSAGE = 'recdb: a concurrent transaction created the same id. Retry this one';
  END;
% endfor
  RETURN NULL;
</%self:create_trigger_function>

% for kind in ID_COLUMNS:
${create_trigger(f"commit_ids_on_{kind}s", "AFTER INSERT", f"{kind}_keys", "INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.pending_key <> 0)", "CONSTRAINT")}

% endfor
## OLD was read before any lock, and a view's trigger cannot re-evaluate the statement. So if the pair has changed
## since, the statement fails as it would under REPEATABLE READ. Ids are locked before events, as deleting one does.
<%self:create_trigger_function name="write_rating" variables="old_user integer; old_item integer; locked_count bigint; pair record;">
  IF NOT abs(NEW.rating) <= ${MAX_RATING} THEN ${reject("a rating must be a finite number, or NULL for a purchase or view")}; END IF;
  IF TG_OP = 'INSERT' THEN
    NEW.rated_at := coalesce(check_time(NEW.rated_at), ${now()});
    PERFORM store_event(ensure_user_key(NEW.user_id), ensure_item_key(NEW.item_id), NEW.rated_at, ${UNTYPED}, '', NEW.rating);
    RETURN NEW;
  END IF;
  old_user := find_user_key(OLD.user_id);
  old_item := find_item_key(OLD.item_id);
  PERFORM FROM event_rows WHERE user_key = old_user AND item_key = old_item FOR UPDATE;
  GET DIAGNOSTICS locked_count = ROW_COUNT;
  SELECT rating, ${format_time("occurred_at")} AS rated_at,
         (SELECT count(*) FROM event_rows WHERE user_key = old_user AND item_key = old_item) AS event_count
  INTO pair FROM rating_pairs WHERE user_key = old_user AND item_key = old_item;
  IF NOT FOUND THEN RETURN NULL; END IF;
  IF (pair.rating, pair.rated_at, pair.event_count) IS DISTINCT FROM (OLD.rating, OLD.rated_at, locked_count) THEN
    RAISE serialization_failure USING MESSAGE = 'recdb: a concurrent transaction changed this rating. Retry this one';
  END IF;
  IF TG_OP = 'DELETE' THEN
    PERFORM delete_pair(old_user, old_item);
    RETURN OLD;
  END IF;
  PERFORM update_pair(old_user, old_item, ensure_user_key(NEW.user_id), ensure_item_key(NEW.item_id),
    CASE WHEN NEW.rated_at IS DISTINCT FROM OLD.rated_at THEN coalesce(check_time(NEW.rated_at), '-infinity') END, NEW.rating);
  RETURN NEW;
</%self:create_trigger_function>

${create_trigger("write_rating", "INSTEAD OF INSERT OR UPDATE OR DELETE", "ratings")}

<%self:create_trigger_function name="write_event">
  IF TG_OP = 'DELETE' THEN
    PERFORM delete_event(user_key, item_key, occurred_at, type_key, order_id) FROM (
      SELECT * FROM event_rows
      WHERE (user_key, item_key, occurred_at, type_key, order_id) = (
        (SELECT find_user_key(OLD.user_id)), (SELECT find_item_key(OLD.item_id)), coalesce(OLD.occurred_at, '-infinity'),
        coalesce((SELECT find_type_key(OLD.event_type)), ${UNTYPED}), coalesce(OLD.order_id, ''))
      FOR UPDATE) AS event;
    RETURN CASE WHEN FOUND THEN OLD END;
  END IF;
  NEW.occurred_at := coalesce(check_time(NEW.occurred_at), ${now()});
  PERFORM store_event(ensure_user_key(NEW.user_id), ensure_item_key(NEW.item_id), NEW.occurred_at,
    CASE WHEN NEW.event_type IS NULL THEN ${UNTYPED} ELSE ensure_type_key(check_id(NEW.event_type)) END,
    CASE WHEN NEW.order_id IS NULL THEN '' ELSE check_id(NEW.order_id) END, NULL);
  RETURN NEW;
</%self:create_trigger_function>

${create_trigger("write_event", "INSTEAD OF INSERT OR DELETE", "events")}

<%self:create_trigger_function name="insert_event_type" variables="key integer;">
  key := ensure_type_key(check_id(NEW.event_type));
  UPDATE type_keys SET role = coalesce(NEW.role, role), weight = coalesce(NEW.weight, weight)
  WHERE type_key = key RETURNING role, weight INTO NEW.role, NEW.weight;
  RETURN NEW;
</%self:create_trigger_function>

${create_trigger("insert_event_type", "INSTEAD OF INSERT", "event_types")}

<%self:create_trigger_function name="change_event_type">
  IF TG_OP = 'DELETE' THEN
    IF EXISTS (SELECT FROM event_rows WHERE type_key = OLD.type_key) THEN
      ${reject("this event type has events. Delete them first, or set its role to ignored")};
    END IF;
  ELSIF NEW.event_type <> OLD.event_type THEN ${reject("an event_type cannot be renamed")};
  ELSIF NEW.role NOT IN ${event_roles.ROLES} THEN ${reject(f"role must be one of {', '.join(event_roles.ROLES)}")};
  ELSIF NEW.weight NOT BETWEEN 0 AND ${MAX_TYPE_WEIGHT} THEN ${reject(f"weight must be a number from 0 to {MAX_TYPE_WEIGHT}, or NULL")};
  ELSIF (NEW.role, NEW.weight) IS DISTINCT FROM (OLD.role, OLD.weight) THEN
    INSERT INTO changes (kind, subject_key, row_count) VALUES (${ALL_EVENTS}, 0, 1);
  END IF;
  RETURN NULL;
</%self:create_trigger_function>

${create_trigger("change_event_type", "AFTER UPDATE OF event_type, role, weight OR DELETE", "type_keys")}

## Above READ COMMITTED, a merge may not see all the source's events, so the source keeps its id, and those events.
<%self:create_trigger_function name="write_user" variables="key integer;">
  IF NEW.user_id = OLD.user_id THEN RETURN NEW; END IF;
  SELECT user_key INTO key FROM user_keys WHERE user_id = OLD.user_id ORDER BY pending_key DESC LIMIT 1 FOR UPDATE;
  IF NOT FOUND THEN RETURN NULL; END IF;
  IF TG_OP = 'DELETE' THEN
    PERFORM clear_user(key, OLD.user_id, NULL);
  ELSE
    PERFORM merge_user(key, OLD.user_id, ensure_user_key(NEW.user_id));
    IF current_setting('transaction_isolation') <> 'read committed' THEN RETURN NEW; END IF;
  END IF;
  DELETE FROM user_keys WHERE user_key = key;
  RETURN coalesce(NEW, OLD);
</%self:create_trigger_function>

${create_trigger("write_user", "INSTEAD OF UPDATE OR DELETE", "users")}

## An upsert that changes nothing takes no row lock, so checkouts that name the same items do not wait for each other.
<%self:create_trigger_function name="insert_item" variables="key integer;">
  key := ensure_item_key(NEW.item_id);
  UPDATE item_keys SET title = coalesce(NEW.title, title), available = coalesce(NEW.available, available),
                       group_id = coalesce(NEW.group_id, group_id)
  WHERE item_key = key AND (coalesce(NEW.title, title), coalesce(NEW.available, available), coalesce(NEW.group_id, group_id))
                           IS DISTINCT FROM (title, available, group_id);
  SELECT title, available, group_id INTO NEW.title, NEW.available, NEW.group_id FROM item_keys WHERE item_key = key;
  RETURN NEW;
</%self:create_trigger_function>

${create_trigger("insert_item", "INSTEAD OF INSERT", "items")}

<%self:create_trigger_function name="update_item">
  IF NEW.item_id IS DISTINCT FROM OLD.item_id THEN
    ${reject("an item_id cannot change. Insert the new item and move its ratings with UPDATE")};
  END IF;
  IF NEW.group_id IS NOT NULL THEN PERFORM check_id(NEW.group_id); END IF;
  NEW.delisted := NEW.delisted AND NOT NEW.available;
  IF OLD.available AND NOT NEW.available AND ${get_state("build_id")} IS NOT NULL THEN
    INSERT INTO changes (kind, subject_key, row_count) VALUES (${ITEM_WITHDRAWN}, OLD.item_key, 1);
  END IF;
  ${queue_regrouping()};
  ${queue_description("OLD.item_key")} AND NEW.title IS DISTINCT FROM OLD.title;
  RETURN NEW;
</%self:create_trigger_function>

${create_trigger("update_item", "BEFORE UPDATE OF item_id, title, available, group_id", "item_keys")}

## Events have no index by item, so one scan serves all the items of a statement. Above READ COMMITTED it can miss
## events that were committed after the snapshot. No view shows those, and the next job deletes them.
<%self:create_trigger_function name="forget_items">
  DELETE FROM tag_rows WHERE item_key IN (SELECT item_key FROM forgotten);
  IF NOT EXISTS (SELECT FROM forgotten AS item WHERE NOT EXISTS (SELECT FROM item_keys WHERE item_id = item.item_id)) THEN
    RETURN NULL;  -- Nothing was deleted, apart from the duplicates that commit_ids has emptied.
  END IF;
  WITH deleted AS (DELETE FROM event_rows WHERE item_key IN (SELECT item_key FROM forgotten) RETURNING user_key)
  INSERT INTO changes (subject_key, row_count) SELECT user_key, count(*) FROM deleted GROUP BY user_key;
  INSERT INTO changes (kind, subject_key, row_count) SELECT ${ITEM_DELETED}, item_key, 1 FROM forgotten
  UNION ALL SELECT ${ITEM_REGROUPED}, item_key, 1 FROM forgotten WHERE group_id IS NOT NULL;
  RETURN NULL;
</%self:create_trigger_function>

${create_trigger("forget_items", "AFTER DELETE", "item_keys", "REFERENCING OLD TABLE AS forgotten FOR EACH STATEMENT")}

<%self:create_trigger_function name="write_tag">
  IF TG_OP <> 'INSERT' THEN
    DELETE FROM tag_rows WHERE item_key = (SELECT find_item_key(OLD.item_id)) AND tag = OLD.tag;
    ${queue_description("find_item_key(OLD.item_id)")} AND FOUND;
    IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
  END IF;
  INSERT INTO tag_rows VALUES (ensure_item_key(NEW.item_id), check_id(NEW.tag)) ON CONFLICT DO NOTHING;
  ${queue_description("find_item_key(NEW.item_id)")} AND FOUND;
  RETURN NEW;
</%self:create_trigger_function>

${create_trigger("write_tag", "INSTEAD OF INSERT OR UPDATE OR DELETE", "item_tags")}
