-- Views and triggers for SQLite. A blank line ends a statement.
-- A list is stored in pieces of up to 50 entries, as fixed-width digits: 8 for an integer, 10 for a float32's bits.
-- Joining `places` unpacks a piece, and `float_steps` turns the bits into exactly the number that they stand for.
CREATE VIEW users AS SELECT user_id FROM user_keys;

CREATE VIEW items AS SELECT item_id, title, available FROM item_keys;

CREATE VIEW item_tags AS SELECT item_id, tag FROM item_keys JOIN tag_rows USING (item_key);

CREATE VIEW ratings AS
SELECT user_id, item_id, rating,
       datetime((rated_at - (rated_at % 1000000 + 1000000) % 1000000) / 1000000, 'unixepoch')
       || iif(rated_at % 1000000, printf('.%06d', (rated_at % 1000000 + 1000000) % 1000000), '') AS rated_at
FROM user_keys JOIN rating_rows USING (user_key) JOIN item_keys USING (item_key);

CREATE VIEW likings AS
SELECT user_id, item_id,
       CASE WHEN rating < like_from THEN 0.0
            ELSE coalesce(0.5 + min((rating - like_from) / (like_top - like_from), 1.0), 1.0) END
       * coalesce(power(0.5, min(max((decay_origin - rated_at) / 86400e6 / half_life, 0), 40)), 1.0) AS liking
FROM user_keys JOIN rating_rows USING (user_key) JOIN item_keys USING (item_key)
JOIN build_rows ON build_id = (SELECT build_id FROM state WHERE state_id = 1);

CREATE VIEW builds AS
SELECT build_id, datetime(built_at / 1000000, 'unixepoch') AS built_at, method, settings, chosen,
       users, items, ratings, seconds
FROM build_rows WHERE build_rows.built_at IS NOT NULL;

CREATE VIEW popular AS
SELECT rank, item_id, score FROM popular_rows JOIN item_keys USING (item_key)
WHERE build_id = (SELECT build_id FROM state WHERE state_id = 1) AND available;

CREATE VIEW neighbour_entries AS
SELECT owner.item_id, piece, place, piece * 50 + place + 1 AS rank, other.item_id AS neighbour_id, other.title,
       base + step * (CAST(substr(similarities, place * 10 + 1, 10) AS INTEGER) & 8388607) AS similarity,
       CAST(substr(supports, place * 8 + 1, 8) AS INTEGER) AS support
FROM item_keys AS owner
JOIN neighbour_lists AS list ON build_id = (SELECT build_id FROM state WHERE state_id = 1) AND owner_key = owner.item_key
JOIN places ON place < length(list.item_keys) / 8
JOIN item_keys AS other ON other.item_key = CAST(substr(list.item_keys, place * 8 + 1, 8) AS INTEGER)
JOIN float_steps ON head = CAST(substr(similarities, place * 10 + 1, 10) AS INTEGER) >> 23
WHERE other.available;

CREATE VIEW neighbours AS SELECT item_id, rank, neighbour_id, similarity, support FROM neighbour_entries;

CREATE VIEW weights AS
SELECT owner.item_id AS from_item_id, other.item_id,
       base + step * (CAST(substr(list.weights, place * 10 + 1, 10) AS INTEGER) & 8388607) AS weight
FROM item_keys AS owner
JOIN weight_lists AS list ON build_id = (SELECT build_id FROM state WHERE state_id = 1) AND owner_key = owner.item_key
JOIN places ON place < length(list.item_keys) / 8
JOIN item_keys AS other ON other.item_key = CAST(substr(list.item_keys, place * 8 + 1, 8) AS INTEGER)
JOIN float_steps ON head = CAST(substr(list.weights, place * 10 + 1, 10) AS INTEGER) >> 23
WHERE other.available;

CREATE VIEW recommendation_entries AS
SELECT user_id, owner.user_key, item.item_key, piece, place, piece * 50 + place + 1 AS rank, item.item_id, item.title,
       base + step * (CAST(substr(scores, place * 10 + 1, 10) AS INTEGER) & 8388607) AS score,
       iif(head, 'neighbours', 'popular') AS source, reason.item_id AS because_item_id, exact,
       (SELECT include_seen FROM state WHERE state_id = 1) AS include_seen
FROM user_keys AS owner
JOIN recommendation_lists AS list
  ON build_id = (SELECT build_id FROM state WHERE state_id = 1) AND owner_key = owner.user_key
JOIN places ON place < length(list.item_keys) / 8
JOIN item_keys AS item ON item.item_key = CAST(substr(list.item_keys, place * 8 + 1, 8) AS INTEGER)
JOIN float_steps ON head = CAST(substr(scores, place * 10 + 1, 10) AS INTEGER) >> 23
LEFT JOIN item_keys AS reason ON reason.item_key = CAST(substr(reasons, place * 8 + 1, 8) AS INTEGER) AND reason.available
WHERE item.available;

CREATE VIEW recommendations AS
SELECT user_id, rank, item_id, score, source, because_item_id FROM recommendation_entries AS entry
LEFT JOIN rating_rows AS seen ON seen.user_key = entry.user_key AND seen.item_key = entry.item_key
WHERE seen.item_key IS NULL OR include_seen;

-- SQLite has no procedures, so this view stands in for one: inserting a value checks an id and makes its key.
CREATE VIEW new_ids (kind, id) AS SELECT NULL, NULL WHERE false;

CREATE TRIGGER new_ids_insert INSTEAD OF INSERT ON new_ids BEGIN
  SELECT RAISE(ABORT, 'recdb: an id or tag must be text or a whole number of 1 to 1000 bytes, with no space around it')
  WHERE typeof(NEW.id) NOT IN ('text', 'integer') OR length(CAST(NEW.id AS BLOB)) NOT BETWEEN 1 AND 1000
     OR instr(CAST(NEW.id AS BLOB), x'00') OR CAST(NEW.id AS TEXT) <> trim(NEW.id, char(32, 9, 13, 10, 160));
  -- Not OR IGNORE: an app's INSERT OR REPLACE would override that, and give the id a new key.
  INSERT INTO user_keys (user_id) SELECT NEW.id
  WHERE NEW.kind = 'user' AND NOT EXISTS (SELECT 1 FROM user_keys WHERE user_id = CAST(NEW.id AS TEXT));
  INSERT INTO item_keys (item_id) SELECT NEW.id
  WHERE NEW.kind = 'item' AND NOT EXISTS (SELECT 1 FROM item_keys WHERE item_id = CAST(NEW.id AS TEXT));
END;

-- Another stand-in: writes one checked rating. An undated one is stored as such.
CREATE VIEW new_ratings (user_id, item_id, rating, rated_at) AS SELECT NULL, NULL, NULL, NULL WHERE false;

CREATE TRIGGER new_ratings_insert INSTEAD OF INSERT ON new_ratings BEGIN
  INSERT INTO new_ids VALUES ('user', NEW.user_id), ('item', NEW.item_id);
  SELECT RAISE(ABORT, 'recdb: a rating must be a finite number, or NULL for a purchase or view')
  WHERE NOT (CAST(NEW.rating AS REAL) = NEW.rating AND abs(CAST(NEW.rating AS REAL)) <= 1e15);
  SELECT RAISE(ABORT, 'recdb: rated_at must be an ISO date and time, such as 2024-05-01 12:00:00, or epoch seconds')
  WHERE NEW.rated_at IS NOT NULL AND NOT coalesce(iif(
    typeof(NEW.rated_at) = 'text',
    -- SQLite takes 31 February, until it has to count days.
    julianday(NEW.rated_at) >= julianday('0001-01-01') AND date(substr(NEW.rated_at, 1, 10), '+0 days') = substr(NEW.rated_at, 1, 10),
    NEW.rated_at BETWEEN 0 AND 1e11), false);
  INSERT INTO rating_rows (user_key, item_key, rating, rated_at)
  SELECT user_key, item_key, CAST(NEW.rating AS REAL), CAST(CASE
    WHEN typeof(NEW.rated_at) <> 'text' THEN round(NEW.rated_at * 1000000)
    -- SQLite's own dates stop at milliseconds.
    WHEN NEW.rated_at GLOB '??????????[ T]??:??:??.[0-9][0-9][0-9][0-9]*'
    THEN strftime('%s', substr(NEW.rated_at, 1, 19) || ltrim(substr(NEW.rated_at, 21), '0123456789')) * 1000000
         + CAST(round(CAST(substr(NEW.rated_at, 20) AS REAL) * 1000000) AS INTEGER)
    ELSE round((julianday(NEW.rated_at) - 2440587.5) * 86400000) * 1000 END AS INTEGER)
  FROM user_keys, item_keys WHERE user_id = CAST(NEW.user_id AS TEXT) AND item_id = CAST(NEW.item_id AS TEXT)
  ON CONFLICT DO UPDATE SET rating = coalesce(excluded.rating, rating), rated_at = excluded.rated_at,
    earlier_at = iif(excluded.rating IS NULL AND coalesce(earlier_at, rated_at) < excluded.rated_at, coalesce(earlier_at, rated_at), NULL);
  INSERT INTO changes (user_key, ratings) SELECT user_key, 1 FROM user_keys WHERE user_id = CAST(NEW.user_id AS TEXT);
END;

-- Some drivers, such as JavaScript's, send every number as a float: 42.0 is the id 42.
CREATE TRIGGER ratings_insert INSTEAD OF INSERT ON ratings BEGIN
  INSERT INTO new_ratings VALUES (
    iif(typeof(NEW.user_id) = 'real' AND NEW.user_id = round(NEW.user_id), CAST(NEW.user_id AS INTEGER), NEW.user_id),
    iif(typeof(NEW.item_id) = 'real' AND NEW.item_id = round(NEW.item_id), CAST(NEW.item_id AS INTEGER), NEW.item_id),
    NEW.rating, coalesce(NEW.rated_at, strftime('%Y-%m-%d %H:%M:%f', 'now')));
END;

CREATE TRIGGER ratings_delete INSTEAD OF DELETE ON ratings BEGIN
  DELETE FROM rating_rows WHERE user_key = (SELECT user_key FROM user_keys WHERE user_id = OLD.user_id)
                            AND item_key = (SELECT item_key FROM item_keys WHERE item_id = OLD.item_id);
  INSERT INTO changes (user_key, ratings) SELECT user_key, 1 FROM user_keys WHERE user_id = OLD.user_id;
END;

CREATE TRIGGER ratings_update INSTEAD OF UPDATE ON ratings BEGIN
  DELETE FROM ratings WHERE user_id = OLD.user_id AND item_id = OLD.item_id
    AND (NEW.user_id IS NOT OLD.user_id OR NEW.item_id IS NOT OLD.item_id OR NEW.rating IS NULL);
  INSERT INTO new_ratings VALUES (NEW.user_id, NEW.item_id, NEW.rating, NEW.rated_at);
END;

CREATE TRIGGER items_insert INSTEAD OF INSERT ON items BEGIN
  INSERT INTO new_ids VALUES ('item',
    iif(typeof(NEW.item_id) = 'real' AND NEW.item_id = round(NEW.item_id), CAST(NEW.item_id AS INTEGER), NEW.item_id));
  UPDATE items SET title = coalesce(NEW.title, title), available = coalesce(NEW.available, available)
  WHERE item_id = CAST(iif(typeof(NEW.item_id) = 'real', CAST(NEW.item_id AS INTEGER), NEW.item_id) AS TEXT);
END;

CREATE TRIGGER items_update INSTEAD OF UPDATE ON items BEGIN
  SELECT RAISE(ABORT, 'recdb: an item_id cannot change. Insert the new item and move its ratings with UPDATE')
  WHERE NEW.item_id IS NOT OLD.item_id;
  SELECT RAISE(ABORT, 'recdb: available must be true or false') WHERE NOT coalesce(NEW.available IN (0, 1), false);
  SELECT RAISE(ABORT, 'recdb: a title must be text') WHERE typeof(NEW.title) = 'blob' OR instr(CAST(NEW.title AS BLOB), x'00');
  UPDATE item_keys SET title = NEW.title, available = NEW.available, delisted = delisted AND NOT NEW.available
  WHERE item_id = OLD.item_id;
END;

CREATE TRIGGER items_delete INSTEAD OF DELETE ON items BEGIN
  DELETE FROM item_keys WHERE item_id = OLD.item_id;
END;

-- Ratings have no index by item. One look-up a user is quicker than a scan.
CREATE TRIGGER item_keys_delete AFTER DELETE ON item_keys BEGIN
  INSERT INTO changes (user_key, ratings)
  SELECT user_key, 1 FROM rating_rows WHERE user_key IN (SELECT user_key FROM user_keys) AND item_key = OLD.item_key;
  DELETE FROM rating_rows WHERE user_key IN (SELECT user_key FROM changes) AND item_key = OLD.item_key;
  DELETE FROM tag_rows WHERE item_key = OLD.item_key;
END;

CREATE TRIGGER item_tags_insert INSTEAD OF INSERT ON item_tags BEGIN
  INSERT INTO items (item_id) VALUES (NEW.item_id);
  INSERT INTO new_ids VALUES ('tag', NEW.tag);
  INSERT INTO tag_rows SELECT item_key, NEW.tag FROM item_keys
  WHERE item_id = CAST(iif(typeof(NEW.item_id) = 'real', CAST(NEW.item_id AS INTEGER), NEW.item_id) AS TEXT)
  ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER item_tags_delete INSTEAD OF DELETE ON item_tags BEGIN
  DELETE FROM tag_rows WHERE item_key = (SELECT item_key FROM item_keys WHERE item_id = OLD.item_id) AND tag = OLD.tag;
END;

CREATE TRIGGER item_tags_update INSTEAD OF UPDATE ON item_tags BEGIN
  DELETE FROM item_tags WHERE item_id = OLD.item_id AND tag = OLD.tag;
  INSERT INTO item_tags VALUES (NEW.item_id, NEW.tag);
END;

-- Fixed statistics. With none, the planner takes "one build" for a few rows, and reads every list to find some.
-- The id tables get none: with some, it scans them to make Bloom filters.
ANALYZE sqlite_master;

INSERT INTO sqlite_stat1 (tbl, idx, stat) VALUES
  ('rating_rows', 'rating_rows', '100000000 100 1'),
  ('tag_rows', 'tag_rows', '3000000 3 1'),
  ('tag_rows', 'tag_rows_by_tag', '3000000 10000 1'),
  ('recommendation_lists', 'recommendation_lists', '1000000 1000000 1 1'),
  ('neighbour_lists', 'neighbour_lists', '1000000 1000000 1 1'),
  ('weight_lists', 'weight_lists', '2000000 2000000 2 1'),
  ('weight_lists', 'weight_lists_provisional', '10000 50'),
  ('popular_rows', 'popular_rows', '1000000 1000000 1');
