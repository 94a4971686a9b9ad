-- Views and triggers for Postgres. A blank line ends a statement. The search path is recdb's schema alone.
-- A list is stored in pieces of up to 50 entries, as arrays.
-- Postgres would let writes through a view of one table. A subquery makes it read-only, at no cost.
CREATE VIEW users AS SELECT user_id FROM (TABLE user_keys) AS read_only;

-- Postgres can update and delete through this view by itself.
CREATE VIEW items AS SELECT item_id, title, available FROM item_keys;

CREATE VIEW item_tags AS SELECT item_id, tag FROM item_keys JOIN tag_rows USING (item_key);

CREATE VIEW ratings AS
SELECT user_id, item_id, rating, rated_at FROM user_keys JOIN rating_rows USING (user_key) JOIN item_keys USING (item_key);

CREATE VIEW likings AS
SELECT user_id, item_id,
       CASE WHEN rating < like_from THEN 0 WHEN rating IS NULL OR like_top IS NULL THEN 1
            ELSE 0.5 + least((rating - like_from) / (like_top - like_from), 1) END
       * power(0.5, least(greatest(
           (decay_origin / 1e6::float8 - date_part('epoch', rated_at)) / 86400 / nullif(half_life, 0), 0), 40)) AS liking
FROM user_keys JOIN rating_rows USING (user_key) JOIN item_keys USING (item_key)
JOIN build_rows ON build_id = (SELECT build_id FROM state WHERE state_id = 1);

CREATE VIEW builds AS
SELECT build_id, built_at, method, settings, chosen, users, items, ratings, seconds
FROM (TABLE build_rows) AS read_only WHERE built_at IS NOT NULL;

CREATE VIEW popular AS
SELECT rank, item_id, score FROM popular_rows JOIN item_keys USING (item_key)
WHERE build_id = (SELECT build_id FROM state WHERE state_id = 1) AND available;

CREATE VIEW neighbour_entries AS
SELECT owner.item_id, piece, place, piece * 50 + place::integer AS rank, other.item_id AS neighbour_id, other.title,
       similarity::float8, support
FROM item_keys AS owner
JOIN neighbour_lists AS list ON build_id = (SELECT build_id FROM state WHERE state_id = 1) AND owner_key = owner.item_key
CROSS JOIN unnest(list.item_keys, similarities, supports) WITH ORDINALITY AS entry (item_key, similarity, support, place)
JOIN item_keys AS other ON other.item_key = entry.item_key
WHERE other.available;

CREATE VIEW neighbours AS SELECT item_id, rank, neighbour_id, similarity, support FROM neighbour_entries;

CREATE VIEW weights AS
SELECT owner.item_id AS from_item_id, other.item_id, weight::float8
FROM item_keys AS owner
JOIN weight_lists AS list ON build_id = (SELECT build_id FROM state WHERE state_id = 1) AND owner_key = owner.item_key
CROSS JOIN unnest(list.item_keys, list.weights) AS entry (item_key, weight)
JOIN item_keys AS other ON other.item_key = entry.item_key
WHERE other.available;

CREATE VIEW recommendation_entries AS
SELECT user_id, owner.user_key, item.item_key, piece, place, piece * 50 + place::integer AS rank, item.item_id, item.title,
       score::float8, CASE WHEN score > 0 THEN 'neighbours' ELSE 'popular' END AS source,
       (SELECT item_id FROM item_keys WHERE item_key = reason AND available) AS because_item_id, exact,
       (SELECT include_seen FROM state WHERE state_id = 1) AS include_seen
FROM user_keys AS owner
JOIN recommendation_lists AS list ON build_id = (SELECT build_id FROM state WHERE state_id = 1) AND owner_key = owner.user_key
CROSS JOIN unnest(list.item_keys, scores, reasons) WITH ORDINALITY AS entry (item_key, score, reason, place)
JOIN item_keys AS item ON item.item_key = entry.item_key
WHERE item.available;

CREATE VIEW recommendations AS
SELECT user_id, rank, item_id, score, source, because_item_id FROM recommendation_entries AS entry
WHERE include_seen OR NOT EXISTS (
  SELECT FROM rating_rows AS seen WHERE seen.user_key = entry.user_key AND seen.item_key = entry.item_key
  OFFSET 0  -- Keeps this one index look-up an entry, however long the user's history is.
);

CREATE FUNCTION checked_id(id text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF id IS NULL OR octet_length(id) NOT BETWEEN 1 AND 1000 OR id <> btrim(id, E' \t\r\n' || chr(160)) THEN
    RAISE check_violation USING MESSAGE = 'recdb: an id or tag must be text of 1 to 1000 bytes, with no space around it';
  END IF;
  RETURN id;
END $$;

-- KEY SHARE does what a foreign key would: forgetting the id waits for this transaction, then removes its rows too.
-- Looking before inserting keeps ON CONFLICT from using up a key for every rating.
CREATE FUNCTION user_key_for(id text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE key integer;
BEGIN
  LOOP
    SELECT user_key INTO key FROM user_keys WHERE user_id = id FOR KEY SHARE;
    IF FOUND THEN RETURN key; END IF;
    INSERT INTO user_keys (user_id) VALUES (checked_id(id)) ON CONFLICT (user_id) DO NOTHING;
  END LOOP;
END $$;

CREATE FUNCTION item_key_for(id text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE key integer;
BEGIN
  LOOP
    SELECT item_key INTO key FROM item_keys WHERE item_id = id FOR KEY SHARE;
    IF FOUND THEN RETURN key; END IF;
    INSERT INTO item_keys (item_id) VALUES (checked_id(id)) ON CONFLICT (item_id) DO NOTHING;
  END LOOP;
END $$;

-- Trigger functions run as their owner, so an app's role needs rights on the views alone.
CREATE FUNCTION write_rating() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE who integer; what integer; stored rating_rows;
BEGIN
  IF TG_OP <> 'INSERT' THEN
    -- The ids are locked before the rating, as forgetting does, or the two could deadlock.
    SELECT user_key INTO who FROM user_keys WHERE user_id = OLD.user_id FOR KEY SHARE;
    SELECT item_key INTO what FROM item_keys WHERE item_id = OLD.item_id FOR KEY SHARE;
    SELECT * INTO stored FROM rating_rows WHERE user_key = who AND item_key = what FOR UPDATE;
    IF NOT FOUND THEN RETURN NULL; END IF;
    -- OLD dates from before the lock. A column that this statement leaves alone keeps what was committed since.
    IF TG_OP = 'UPDATE' AND NEW.rating IS NOT DISTINCT FROM OLD.rating THEN NEW.rating := stored.rating; END IF;
    IF TG_OP = 'UPDATE' AND NEW.rated_at IS NOT DISTINCT FROM OLD.rated_at THEN NEW.rated_at := stored.rated_at; END IF;
    IF TG_OP = 'DELETE' OR (NEW.user_id, NEW.item_id) IS DISTINCT FROM (OLD.user_id, OLD.item_id) THEN
      DELETE FROM rating_rows WHERE user_key = stored.user_key AND item_key = stored.item_key;
      INSERT INTO changes (user_key, ratings) VALUES (stored.user_key, 1);
      IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
    END IF;
  END IF;
  IF NOT abs(NEW.rating) <= 1e15 THEN
    RAISE check_violation USING MESSAGE = 'recdb: a rating must be a finite number, or NULL for a purchase or view';
  END IF;
  IF NEW.rated_at NOT BETWEEN '0001-01-01 UTC' AND '9999-12-31 23:59:59.999999 UTC' THEN
    RAISE check_violation USING MESSAGE = 'recdb: rated_at must be a time in the years 1 to 9999';
  END IF;
  IF TG_OP = 'INSERT' THEN NEW.rated_at := coalesce(NEW.rated_at, statement_timestamp()); END IF;
  who := user_key_for(NEW.user_id);
  INSERT INTO rating_rows AS kept VALUES (who, item_key_for(NEW.item_id), NEW.rating, NEW.rated_at)
  ON CONFLICT (user_key, item_key) DO UPDATE SET rated_at = excluded.rated_at, rating = CASE
    WHEN (NEW.user_id, NEW.item_id) = (OLD.user_id, OLD.item_id) THEN excluded.rating
    ELSE coalesce(excluded.rating, kept.rating) END,
    earlier_at = CASE WHEN excluded.rating IS NULL AND coalesce(kept.earlier_at, kept.rated_at) < excluded.rated_at
                 THEN coalesce(kept.earlier_at, kept.rated_at) END;
  INSERT INTO changes (user_key, ratings) VALUES (who, 1);
  RETURN NEW;
END $$;

CREATE TRIGGER write_rating INSTEAD OF INSERT OR UPDATE OR DELETE ON ratings FOR EACH ROW EXECUTE FUNCTION write_rating();

CREATE FUNCTION insert_item() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE key integer := item_key_for(NEW.item_id);
BEGIN
  UPDATE item_keys SET title = coalesce(NEW.title, title), available = coalesce(NEW.available, available)
  WHERE item_key = key RETURNING title, available INTO NEW.title, NEW.available;
  RETURN NEW;
END $$;

CREATE TRIGGER insert_item INSTEAD OF INSERT ON items FOR EACH ROW EXECUTE FUNCTION insert_item();

CREATE FUNCTION update_item() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NEW.item_id IS DISTINCT FROM OLD.item_id THEN
    RAISE check_violation USING MESSAGE = 'recdb: an item_id cannot change. Insert the new item and move its ratings with UPDATE';
  END IF;
  NEW.delisted := NEW.delisted AND NOT NEW.available;
  RETURN NEW;
END $$;

CREATE TRIGGER update_item BEFORE UPDATE OF item_id, available ON item_keys FOR EACH ROW EXECUTE FUNCTION update_item();

-- Ratings have no index by item, so one scan serves all the items of a statement.
CREATE FUNCTION forget_items() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM forgotten) THEN RETURN NULL; END IF;
  WITH removed AS (DELETE FROM rating_rows WHERE item_key IN (SELECT item_key FROM forgotten) RETURNING user_key)
  INSERT INTO changes (user_key, ratings) SELECT user_key, count(*) FROM removed GROUP BY user_key;
  DELETE FROM tag_rows WHERE item_key IN (SELECT item_key FROM forgotten);
  RETURN NULL;
END $$;

CREATE TRIGGER forget_items AFTER DELETE ON item_keys REFERENCING OLD TABLE AS forgotten
FOR EACH STATEMENT EXECUTE FUNCTION forget_items();

CREATE FUNCTION write_tag() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
  IF TG_OP <> 'INSERT' THEN
    DELETE FROM tag_rows WHERE item_key = (SELECT item_key FROM item_keys WHERE item_id = OLD.item_id) AND tag = OLD.tag;
    IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
  END IF;
  INSERT INTO tag_rows VALUES (item_key_for(NEW.item_id), checked_id(NEW.tag)) ON CONFLICT DO NOTHING;
  RETURN NEW;
END $$;

CREATE TRIGGER write_tag INSTEAD OF INSERT OR UPDATE OR DELETE ON item_tags FOR EACH ROW EXECUTE FUNCTION write_tag();

REVOKE EXECUTE ON FUNCTION write_rating, insert_item, forget_items, write_tag FROM PUBLIC;

-- To hand empty pages back, autovacuum would lock readers out. The next build fills them again anyway.
DO $$
DECLARE name text;
BEGIN
  FOREACH name IN ARRAY '{neighbour_lists, weight_lists, recommendation_lists, popular_rows, changes}'::text[] LOOP
    EXECUTE format('ALTER TABLE %I SET (vacuum_truncate = false)', name);
  END LOOP;
END $$;

-- Statistics on the elements of the arrays take seconds to gather and help no query.
ALTER TABLE neighbour_lists ALTER item_keys SET STATISTICS 0, ALTER similarities SET STATISTICS 0,
  ALTER supports SET STATISTICS 0, ALTER affinities SET STATISTICS 0;

ALTER TABLE weight_lists ALTER item_keys SET STATISTICS 0, ALTER weights SET STATISTICS 0;

ALTER TABLE recommendation_lists ALTER item_keys SET STATISTICS 0, ALTER scores SET STATISTICS 0,
  ALTER reasons SET STATISTICS 0;
