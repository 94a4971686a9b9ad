## The lists that are computed when they are read, from a user's current events.
<%namespace file="macros.sql" import="*"/>

## One user's recommendations, as serving/scorer.py computes them. The arguments are SQL expressions.
##
## The candidates are the best `depth` items by history, by prior and by popularity, and `extra_keys`. Any other item
## scores at most `bound`, so a row is_certain if it scores more. The cost does not depend on the size of the catalogue.
## The user's stored list comes first if `use_stored`, so that its pages stay in order when a refresh adds new items.
<%def name="select_recommendations(user_key, length, depth, popular_depth=None, use_stored='true', include_seen=None, basket=None, extra_keys=None, is_allowed='true', multiplier='1', max_per_group='1')" filter="trim">
<%
build_id, greatest = capture(get_state, "build_id"), "greatest" if is_postgres else "max"
never, zero = ("'-infinity'::float8", "0::float8") if is_postgres else ("-9e999", "0.0")
null = "CAST(NULL AS integer)"
%>
WITH history AS MATERIALIZED (${select_history(user_key, include_seen)}),
inputs AS MATERIALIZED (
% if basket:
  SELECT item_key, coalesce(max(basket_liking), max(liking)) AS liking, sum(own_score) AS own_score, bool_or(is_hidden) AS is_hidden
  FROM (
    SELECT item_key, liking, NULL AS basket_liking, own_score, is_hidden FROM history
    UNION ALL
    SELECT item_key, NULL, ${get_basket_liking("basket.item_key", "(SELECT coalesce(sum(abs(liking)), 0) FROM history)")}, 0, ${basket["is_hidden"]}
    FROM unnest(${basket["keys"]}) AS basket (item_key)
  ) AS entries GROUP BY item_key
% else:
  SELECT item_key, liking, own_score, is_hidden FROM history
% endif
),
## The factor is too small to change a float32 score. It orders equal terms by source, and makes each liking unique.
sources AS MATERIALIZED (
  SELECT item_key AS source_key, ${round_score("liking")} * (1 - item_key * ${"1e-15::float8" if is_postgres else "1e-15"}) AS liking FROM inputs WHERE liking <> 0
),
edges AS (
% if is_postgres:
  SELECT unnest(item_keys) AS item_key, liking, unnest(weights) AS weight
  FROM sources, LATERAL (SELECT item_keys, weights FROM weight_lists WHERE build_id = ${build_id} AND owner_key = source_key OFFSET 0) AS list
% else:
  SELECT source_key, ${get_integer("item_keys")} AS item_key, liking * (${get_float("weights")}) AS term
  FROM sources CROSS JOIN weight_lists AS list ON build_id = ${build_id} AND owner_key = source_key
  CROSS JOIN entry_indices ON entry_index <= length(list.item_keys) / ${INTEGER_WIDTH}
  CROSS JOIN float_steps ON head = ${get_digits("weights", FLOAT_WIDTH)} >> 23
% endif
),
last_prior AS (SELECT prior FROM item_factors WHERE build_id = ${build_id} AND prior_rank = ${depth}),
listed AS MATERIALIZED (
  SELECT item_key, CASE WHEN is_hidden THEN ${never} ELSE own_score END AS own_score, ${null} AS popular_rank, ${null} AS stored_rank FROM inputs
  UNION ALL SELECT item_key, ${zero}, ${null}, ${null} FROM item_factors WHERE build_id = ${build_id} AND prior_rank <= ${depth} AND prior > 0
  UNION ALL SELECT item_key, ${zero}, rank, ${null} FROM popular_rows
    WHERE build_id = ${build_id} AND rank <= ${popular_depth or depth}
      AND NOT EXISTS (SELECT 1 FROM last_prior WHERE prior > 0)
  UNION ALL SELECT item_key, ${zero}, ${null}, rank FROM recommendation_entries WHERE user_key = ${user_key} AND is_fresh AND ${use_stored}
  UNION ALL SELECT item_key, ${zero}, ${null}, ${null} FROM (${extra_keys}) AS extra
),
% if is_postgres:
## The sums of the listed items, and at least `depth` of the largest others.
sums AS MATERIALIZED (
  SELECT item_key, sum(liking * weight) AS total, max(liking * weight) AS largest_term, item_key IN (SELECT item_key FROM listed) AS is_listed
  FROM edges GROUP BY item_key ORDER BY is_listed DESC, total DESC LIMIT ${depth} + (SELECT count(*) + 1 FROM listed)
),
limits AS MATERIALIZED (
  SELECT CASE WHEN count(*) > ${depth} THEN greatest(min(total), 0) ELSE 0 END + coalesce((SELECT prior FROM last_prior), 0) AS bound
  FROM sums WHERE NOT is_listed
),
% endif
## Summing a union needs no join between its parts, for which the planner would have no statistics.
## SQLite evaluates a correlated CTE again at each use, so there every edge is a part, and none is read twice.
candidates AS (
  SELECT item_key, sum(total) AS total, sum(own_score) AS own_score, sum(popular_rank) AS popular_rank, sum(stored_rank) AS stored_rank,
         max(largest_term) AS largest_term ${"" if is_postgres else ", source_key"}
  FROM (
    SELECT item_key, ${zero} AS total, own_score, popular_rank, stored_rank, ${zero} AS largest_term, ${null} AS source_key FROM listed
    UNION ALL
% if is_postgres:
    SELECT item_key, total, ${zero}, ${null}, ${null}, largest_term, ${null} FROM sums
% else:
    SELECT item_key, term, ${zero}, ${null}, ${null}, term, source_key FROM edges
% endif
  ) AS parts GROUP BY item_key HAVING sum(own_score) > ${never}
),
scored AS MATERIALIZED (
  SELECT candidates.*, item_id, title, group_id, ${multiplier} AS multiplier,
         coalesce((SELECT prior FROM item_factors WHERE build_id = ${build_id} AND item_key = item.item_key), 0) AS prior
  FROM candidates CROSS JOIN item_keys AS item WHERE item.item_key = candidates.item_key AND available AND ${is_allowed}
),
<% order = f"stored_rank NULLS LAST, score DESC, CASE WHEN score = 0 THEN popular_rank END NULLS LAST, item_id {'COLLATE "C"' if is_postgres else ''}" %>
ranked AS MATERIALIZED (
  SELECT *, CAST(row_number() OVER (ORDER BY ${order}) AS integer) AS rank FROM (
    SELECT *, row_number() OVER (PARTITION BY group_id ORDER BY ${order}) AS variant_rank
    FROM (SELECT *, ${round_score("multiplier * (total + own_score + prior)")} AS score FROM scored
          ${"" if is_postgres else f"ORDER BY {order} LIMIT {depth}"}) AS totals
  ) AS variants
  WHERE group_id IS NULL OR ${max_per_group} = 0 OR variant_rank <= ${max_per_group}
  ORDER BY rank LIMIT ${length}
),
## SQLite takes the bare source_key from the row of the largest term. On Postgres, the source is the one whose liking
## divides that term into an exact float32 weight, which is cheaper to find than reading the edges again.
<%
largest_source = """(SELECT min(source_key) FROM sources WHERE CASE WHEN abs(largest_term / liking) BETWEEN 1e-37 AND 1e37
                     THEN (largest_term / liking)::float4 * liking = largest_term END)"""
%>
## As in compute/scoring/attribution.py, the reason stands for the largest part of the score, and is NULL for the prior.
explained AS MATERIALIZED (
  SELECT *, CASE WHEN score <= 0 THEN NULL
                 WHEN own_score > ${greatest}(total, prior) THEN item_key
                 WHEN total > prior THEN ${largest_source if is_postgres else "source_key"} END AS reason_key
  FROM ranked
)
SELECT rank, item_id, title, score,
       CASE WHEN reason_key IS NULL THEN 'popular' WHEN reason_key = item_key THEN 'repeat' ELSE 'neighbours' END AS source,
       (SELECT item_id FROM item_keys WHERE item_key = reason_key AND available) AS because_item_id
% if is_postgres:
       , stored_rank IS NOT NULL OR score > bound OR bound = 0 AND score = 0 AND popular_rank IS NOT NULL AS is_certain
FROM explained, limits
% else:
FROM explained
% endif
</%def>

## Python ranks by float32 scores. Postgres's cast fails on underflow, which the sum prevents. SQLite has no such type,
## so Veltkamp's split rounds to 24 bits there.
<%def name="round_score(score)" filter="trim">
${f"(({score}) + 1e-30 - 1e-30)::float4::float8" if is_postgres else f"(({score}) * {2**29 + 1} - (({score}) * {2**29 + 1} - ({score})))"}
</%def>

## A view of `columns` from a query that refers to the user `owner`. SQLite has no LATERAL, but json_each acts as one.
<%def name="create_user_view(name, columns)" filter="trim">
${create_view(name)}
% if is_postgres:
SELECT user_id, ${", ".join(columns)} FROM user_keys AS owner CROSS JOIN LATERAL (${capture(caller.body)}) AS list;
% else:
SELECT user_id, ${", ".join(f"json_extract(list.value, '$[{index}]') AS {column}" for index, column in enumerate(columns))}
FROM user_keys AS owner, json_each((SELECT json_group_array(json_array(${", ".join(columns)})) FROM (${capture(caller.body)}))) AS list;
% endif
</%def>

<% order = f"{capture(round_score, 'repeat_score')} DESC, item_id {'COLLATE "C"' if is_postgres else ''}" %>
<%self:create_user_view name="buy_again" columns="${['rank', 'item_id', 'score']}">
  SELECT CAST(row_number() OVER (ORDER BY ${order}) AS integer) AS rank, item_id, ${round_score("repeat_score")} AS score FROM (
    SELECT item_id, repeat_score, group_id, row_number() OVER (PARTITION BY group_id ORDER BY ${order}) AS variant_rank
    FROM (${select_history("owner.user_key")}) AS history CROSS JOIN item_keys AS item
    WHERE item.item_key = history.item_key AND repeat_score > 0 AND available AND ${get_state("build_id")} IS NOT NULL
  ) AS variants WHERE group_id IS NULL OR variant_rank = 1
</%self:create_user_view>

% if is_postgres:
## `state_table` locates the schema, so that renaming it is safe. Only recommend_items may call this.
CREATE OR REPLACE FUNCTION compute_recommendations(
  state_table regclass, p_user_id text, p_n integer, p_skip integer, p_items text[], p_tags text[], p_exclude text[],
  p_among text[], p_include_seen boolean, p_boost jsonb, p_max_per_group integer)
RETURNS TABLE (rank integer, item_id text, title text, score float8, source text, because_item_id text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
#variable_conflict use_column
DECLARE
  path text := set_config('search_path', (pg_identify_object('pg_class'::regclass, state_table, 0)).schema || ', pg_temp', true);
  caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
  v_length bigint := p_n::bigint + p_skip;
  v_build_id integer; v_user_key integer; v_include_seen boolean; v_use_stored boolean; v_depth bigint; v_tag text; v_rows record;
  v_basket integer[] := '{}'; v_extra integer[] := '{}';
BEGIN
  IF NOT has_table_privilege(caller, 'recommendations', 'SELECT') THEN
    RAISE insufficient_privilege USING MESSAGE = 'recdb: recommend_items needs the SELECT privilege on recommendations';
  END IF;
  IF NOT coalesce(least(p_n, p_skip, p_max_per_group) >= 0 AND v_length + p_max_per_group IS NOT NULL, false) THEN
    RAISE invalid_parameter_value USING MESSAGE = 'recdb: n, skip and max_per_group must be integers of at least 0';
  END IF;
  SELECT build_id, include_seen INTO v_build_id, v_include_seen FROM state WHERE state_id = 1 AND build_id IS NOT NULL;
  IF NOT FOUND THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = 'recdb: nothing has been built yet. Run recdb build';
  END IF;
  SELECT user_key INTO v_user_key FROM user_keys WHERE user_id = p_user_id ORDER BY pending_key DESC LIMIT 1;
  p_tags := nullif(p_tags, '{}');
  p_boost := nullif(p_boost, '{}');
  v_use_stored := num_nonnulls(p_items, p_tags, nullif(p_exclude, '{}'), p_among, p_boost) = 0 AND p_max_per_group = 1
                  AND v_include_seen = coalesce(p_include_seen, v_include_seen);
  v_include_seen := coalesce(p_include_seen, v_include_seen);

  IF v_use_stored AND v_user_key IS NOT NULL THEN
    RETURN QUERY
    SELECT position, item_id, title, score, source, because_item_id FROM (
      SELECT *, row_number() OVER (ORDER BY rank)::integer AS position, count(*) OVER () AS row_count FROM (
        SELECT * FROM recommendation_entries WHERE user_key = v_user_key AND is_fresh ORDER BY rank LIMIT v_length) AS entries
    ) AS stored WHERE row_count = v_length AND position > p_skip ORDER BY position;
    IF FOUND THEN RETURN; END IF;
  END IF;

  IF p_items IS NOT NULL THEN v_basket := ARRAY(SELECT item_key FROM item_keys WHERE item_id = ANY(p_items)); END IF;
  IF p_boost IS NOT NULL THEN
    IF jsonb_typeof(p_boost) <> 'object' OR jsonb_path_exists(p_boost, 'strict $.* ? (@.type() != "number" || @ < ${1 / MAX_BOOST} || @ > ${MAX_BOOST})') THEN
      RAISE invalid_parameter_value USING MESSAGE = 'recdb: boost must map tags to positive numbers, such as {"Sale": 1.5}';
    END IF;
    v_extra := ARRAY(SELECT item_key FROM tag_rows WHERE tag = ANY(ARRAY(SELECT key FROM jsonb_each(p_boost) WHERE value::float8 > 1)));
  END IF;
  IF p_tags IS NOT NULL OR p_boost IS NOT NULL THEN
    FOR v_tag IN SELECT name FROM unnest(p_tags || ARRAY(SELECT jsonb_object_keys(p_boost))) AS name
                 WHERE NOT EXISTS (SELECT FROM tag_rows WHERE tag = name) LOOP
      -- Without an extension there is no edit distance, so this counts the characters that only one of the two has.
      RAISE NOTICE 'recdb: no item has the tag %', quote_literal(v_tag) USING HINT = coalesce((
        SELECT 'Did you mean ' || quote_literal(tag) || '?' FROM tag_rows GROUP BY tag
        ORDER BY length(translate(lower(tag), lower(v_tag), '') || translate(lower(v_tag), lower(tag), ''))
                 + abs(length(tag) - length(v_tag)), tag LIMIT 1), 'No item has any tag.');
    END LOOP;
  END IF;

  -- The last attempt has every allowed item as a candidate, so its result is always certain.
  FOREACH v_depth IN ARRAY CASE WHEN p_among IS NULL THEN ARRAY[3 * v_length + 30, 24 * v_length + 240, NULL] ELSE ARRAY[NULL::bigint] END LOOP
    IF v_depth IS NOT NULL THEN NULL;
    ELSIF p_among IS NOT NULL THEN v_extra := ARRAY(SELECT item_key FROM item_keys WHERE item_id = ANY(p_among));
    ELSIF p_tags IS NOT NULL THEN v_extra := ARRAY(SELECT item_key FROM tag_rows WHERE tag = ANY(p_tags));
    ELSE v_extra := ARRAY(SELECT item_key FROM item_keys);
    END IF;
    SELECT count(*) = v_length AND coalesce(bool_and(is_certain), true) AS is_certain,
           jsonb_agg(list) FILTER (WHERE rank > p_skip) AS page
    INTO v_rows FROM (${capture(
      select_recommendations, "v_user_key", "v_length", "coalesce(v_depth, 0)", "coalesce(v_depth, 2147483647)", "v_use_stored", "v_include_seen",
      basket={"keys": "v_basket", "is_hidden": "NOT coalesce(p_include_seen, false)"},
      extra_keys="SELECT unnest(v_extra) AS item_key",
      is_allowed="""(p_among IS NULL OR item_id = ANY(p_among)) AND NOT coalesce(item_id = ANY(p_exclude), false)
        AND (p_tags IS NULL OR EXISTS (SELECT FROM tag_rows WHERE item_key = item.item_key AND tag = ANY(p_tags) OFFSET 0))""",
      multiplier=f"""CASE WHEN p_boost IS NULL THEN 1 ELSE least(greatest(coalesce((
        SELECT exp(sum(ln((p_boost -> tag)::float8))) FROM tag_rows WHERE item_key = item.item_key), 1), {1 / MAX_BOOST}), {MAX_BOOST}) END""",
      max_per_group="p_max_per_group").replace(capture(get_state, "build_id"), "v_build_id")}) AS list;
    EXIT WHEN v_rows.is_certain;
  END LOOP;
  RETURN QUERY SELECT * FROM jsonb_to_recordset(v_rows.page)
  AS page (rank integer, item_id text, title text, score float8, source text, because_item_id text) ORDER BY rank;
END $$;

REVOKE EXECUTE ON FUNCTION compute_recommendations FROM PUBLIC;

## Only the text form can omit user_id, or a call without one would be ambiguous.
% for user_type in ("text DEFAULT NULL", "bigint", "uuid"):
CREATE OR REPLACE FUNCTION recommend_items(
  user_id ${user_type}, n integer DEFAULT 10, skip integer DEFAULT 0, items text[] DEFAULT NULL, tags text[] DEFAULT NULL,
  exclude text[] DEFAULT NULL, among text[] DEFAULT NULL, include_seen boolean DEFAULT NULL, boost jsonb DEFAULT NULL,
  max_per_group integer DEFAULT 1)
RETURNS TABLE (rank integer, item_id text, title text, score float8, source text, because_item_id text)
LANGUAGE sql STABLE SECURITY DEFINER ROWS 10 BEGIN ATOMIC
  SELECT * FROM compute_recommendations('state', user_id::text, n, skip, items, tags, exclude, among, include_seen, boost, max_per_group);
END;

% endfor
% endif
<%
top = f"(SELECT coalesce(CAST({'chosen::jsonb ->> \'top\'' if is_postgres else 'json_extract(chosen, \'$.top\')'} AS integer), {DEFAULT_TOP}) FROM build_rows WHERE build_id = {capture(get_state, 'build_id')})"
depth = f"(25 * coalesce({top}, 0))"
%>
<%self:create_user_view name="live_recommendations" columns="${['rank', 'item_id', 'score', 'source', 'because_item_id']}">
% if is_postgres:
  SELECT * FROM recommend_items(owner.user_id, ${top}) WHERE ${get_state("build_id")} IS NOT NULL
% else:
## A view cannot make a second attempt, so its one is deep. The newest keys are the last resort of a tiny catalogue.
  ${select_recommendations("owner.user_key", f"coalesce({top}, 0)", depth, extra_keys=f"SELECT item_key FROM item_keys WHERE item_key > (SELECT max(item_key) FROM item_keys) - {top}")}
% endif
</%self:create_user_view>
