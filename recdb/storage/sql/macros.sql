## What differs between the dialects, and the expressions that several statements share.
<%! import re %>

<%def name="create_view(name)" filter="trim">
% if is_postgres:
CREATE OR REPLACE VIEW ${name} AS
% else:
DROP VIEW IF EXISTS ${name};

CREATE VIEW ${name} AS
% endif
</%def>

## A procedure, whose body refers to its parameters as :name. SQLite has none, so a trigger on a view stands in.
<%def name="create_procedure(name, parameters)" filter="trim">
<%
body = capture(caller.body).strip()
names = [parameter.split()[0] for parameter in parameters.split(", ")]
%>
% if is_postgres:
CREATE OR REPLACE FUNCTION ${name}(p_${parameters.replace(", ", ", p_")}) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  ${re.sub(r"(?<!:):(\w+)", r"p_\1", body)}
END $$;
% else:
${create_view(name)} SELECT NULL AS ${", NULL AS ".join(names)} WHERE false;

CREATE TRIGGER run_${name} INSTEAD OF INSERT ON ${name} BEGIN
  ${re.sub(r"(?<=[\s(]):(\w+)", r"NEW.\1", body)}
END;
% endif
</%def>

## Calls a procedure once for each row of the FROM or WHERE clause that follows, or once if none does.
<%def name="call(name, arguments)" filter="trim">
${f"PERFORM {name}({arguments})" if is_postgres else f"INSERT INTO {name} SELECT {arguments}"}
</%def>

<%def name="get_state(column)">(SELECT ${column} FROM state WHERE state_id = 1)</%def>

<%def name="get_parameter(name)" filter="trim">
(SELECT value FROM build_parameters WHERE build_id = ${get_state("build_id")} AND name = '${name}')
</%def>

<%def name="undated()">${"'-infinity'" if is_postgres else NO_TIME}</%def>

<%def name="now()" filter="trim">
${"statement_timestamp()" if is_postgres else "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"}
</%def>

## A stored time as the views show it: NULL if undated, and ISO text on SQLite.
<%def name="format_time(time)" filter="trim">
% if is_postgres:
nullif(${time}, '-infinity')
% else:
<% microseconds = f"({time} % 1000000 + 1000000) % 1000000" %>
datetime((nullif(${time}, ${NO_TIME}) - ${microseconds}) / 1000000, 'unixepoch')
  || iif(${time} % 1000000, printf('.%06d', ${microseconds}), '')
% endif
</%def>

## The role that recdb.common.event_roles.find_role gives a new event type.
<%def name="find_role(name)" filter="trim">
CASE replace(replace(replace(replace(lower(${name}), ' ', ''), '_', ''), '.', ''), '-', '')
% for spelling, role in event_roles.ROLE_BY_SPELLING.items():
  WHEN '${spelling}' THEN '${role}'
% endfor
  ELSE '${event_roles.DEFAULT_ROLE}' END
</%def>

## Queues a change of an item's title or tags. Before the first build, there is nothing to refresh.
<%def name="queue_description(item_key)" filter="trim">
INSERT INTO changes (kind, subject_key, row_count) SELECT ${ITEM_DESCRIBED}, ${item_key}, 1 WHERE ${get_state("build_id")} IS NOT NULL
</%def>

## Queues a change that can alter which variant of a group a stored list shows. It is for a trigger on item_keys.
## An item that leaves a group may enter any list that has a former sibling, which the key 0 stands for.
<%def name="queue_regrouping()" filter="trim">
INSERT INTO changes (kind, subject_key, row_count) SELECT ${ITEM_REGROUPED}, OLD.item_key, 1
WHERE ${get_state("build_id")} IS NOT NULL
  AND (coalesce(NEW.group_id, '') <> coalesce(OLD.group_id, '') OR NEW.group_id IS NOT NULL AND NEW.available <> OLD.available)
UNION ALL SELECT ${ITEM_REGROUPED}, 0, 0 WHERE ${get_state("build_id")} IS NOT NULL AND coalesce(NEW.group_id, '') <> OLD.group_id
</%def>

## Whether an event counts towards the `ratings` view.
<%def name="is_positive(event)" filter="trim">
(${event}.rating IS NOT NULL OR ${event}.type_key = ${UNTYPED}
 OR ${event}.type_key IN (SELECT type_key FROM type_keys WHERE role IN ${event_roles.POSITIVE_ROLES}))
</%def>

<%def name="same_pair(a, b)">${a}.user_key = ${b}.user_key AND ${a}.item_key = ${b}.item_key</%def>

<%def name="get_event_key(event)">${event}.occurred_at, ${event}.type_key, ${event}.order_id</%def>

## Orders a pair's events so that the one that holds its rating comes first, else the latest.
<%def name="by_precedence()">rating IS NULL, occurred_at DESC, type_key DESC, order_id DESC</%def>

## Whether the pair of the relation `pair` must not be recommended. Interactions.find_hidden states the same rule.
<%def name="is_hidden(pair, include_seen)" filter="trim">
EXISTS (
  SELECT 1 FROM event_roles AS event WHERE ${same_pair("event", pair)} AND CASE event.role
    WHEN 'conversion' THEN NOT ${include_seen}
    WHEN 'interest' THEN NOT ${include_seen} AND ${get_state("interest_is_seen")}
    WHEN 'negative' THEN ${has_no_later_conversion("event")}
    ELSE false END
  ${"OFFSET 0  -- Keeps this one index lookup, however long the user's history is." if is_postgres else ""}
)
</%def>

<%def name="has_no_later_conversion(event)" filter="trim">
NOT EXISTS (SELECT 1 FROM event_roles AS later WHERE ${same_pair("later", event)}
            AND later.occurred_at > ${event}.occurred_at AND later.role = 'conversion')
</%def>

## Joins the entries of the published list of `owner_key`. Its chunks are arrays on Postgres, and digits on SQLite.
## `float_column` is read with get_float, and `integer_columns` with get_integer.
<%def name="join_list(table, owner_key, float_column, *integer_columns)" filter="trim">
JOIN ${table} AS list ON list.build_id = ${get_state("build_id")} AND list.owner_key = ${owner_key}
% if is_postgres:
<% columns = ["item_keys", float_column, *integer_columns] %>
CROSS JOIN unnest(list.${", list.".join(columns)}) WITH ORDINALITY AS entry (${", ".join(columns)}, entry_index)
## OFFSET 0 keeps these index lookups. Otherwise, the planner hashes a catalogue of a few thousand items for every list.
CROSS JOIN LATERAL (SELECT item_key, item_id, title, available, group_id FROM item_keys WHERE item_key = entry.item_keys OFFSET 0) AS item
% else:
JOIN entry_indices AS entry ON entry_index <= length(list.item_keys) / ${INTEGER_WIDTH}
JOIN item_keys AS item ON item.item_key = ${get_integer("item_keys")}
JOIN float_steps ON head = ${get_digits(float_column, FLOAT_WIDTH)} >> 23
% endif
</%def>

<%def name="get_digits(column, width)" filter="trim">
CAST(substr(list.${column}, entry_index * ${width} - ${width - 1}, ${width}) AS INTEGER)
</%def>

<%def name="get_integer(column)">${f"entry.{column}" if is_postgres else capture(get_digits, column, INTEGER_WIDTH)}</%def>

<%def name="get_float(column)" filter="trim">
${f"entry.{column}::float8" if is_postgres else f"base + step * ({capture(get_digits, column, FLOAT_WIDTH)} & 8388607)"}
</%def>

<%def name="get_rank()">chunk_index * ${CHUNK_SIZE} + CAST(entry_index AS integer)</%def>

## The inputs of a user's scores, with one row for each item that has an event that is not ignored. HistoryEncoder has
## the same formulas. `user_key` is an SQL expression. Without it the rows are every user's, with a user_id column, and
## a constant condition on that column still reaches the index. The other columns:
##   item_key, has_positive_event, is_converted, is_hidden
##   liking        multiplies the item's outgoing weights
##   own_score     is added to the item's own score, unless it is hidden
##   repeat_score  orders the user's converted items by how likely a repeat is; 0 for other items
<%def name="select_history(user_key=None, include_seen=None)" filter="trim">
<%
least, greatest = ("least", "greatest") if is_postgres else ("min", "max")
user, interest_is_seen = "user_key" if user_key else "user_id", capture(get_state, "interest_is_seen")
timestamp = f"greatest(date_part('epoch', latest_at) * 1e6, {NO_TIME})" if is_postgres else "CAST(latest_at AS REAL)"
is_positive_role, history = f"role IN {event_roles.POSITIVE_ROLES}", f"PARTITION BY {user}, is_dismissed"
parameters = {**dict.fromkeys(["like_from", "like_top", "origin", "half_life", "dislike_weight"]), **PARAMETER_DEFAULTS}
decays = dict(zip(DECAY_NAMES, ["1", f"power({SLOW_DECAY}, recency_rank)", f"power({FAST_DECAY}, recency_rank)", f"power(0.5, {least}(age, {MAX_HALVINGS}))"]))
user_scale = "power(item_count, length_exponent) * power(1 + idle_factor * idle_age, idle_exponent)"
own_terms = {role: f"coalesce({role}_factor, 1) * power(weight_sum, {role}_count_exponent) * power(age + {AGE_OFFSET}, {role}_age_exponent) * power(item_count, {role}_length_exponent)" for role in ("repeat", "interest")}
is_liked = "NOT is_dismissed AND weight_sum > 0 AND NOT is_dislike"
%>
SELECT ${user}, item_key, latest_at IS NOT NULL AS has_positive_event, is_converted,
       is_dismissed OR is_converted AND NOT ${include_seen or capture(get_state, "include_seen")} AS is_hidden,
       CASE WHEN is_dismissed THEN 0.0 ELSE
         CASE WHEN rating IS NULL OR like_top IS NULL THEN CASE WHEN is_dislike THEN 0.0 ELSE 1.0 END
              WHEN is_dislike THEN coalesce(dislike_weight, 0) * ${greatest}((rating - like_from) / (like_top - like_from), -1.0) + 0
              ELSE 0.5 + ${least}((rating - like_from) / (like_top - like_from), 1.0) END
         * CASE WHEN half_life > 0 AND origin IS NOT NULL AND latest_at > ${undated()}
                THEN power(0.5, ${least}(${greatest}((origin - ${timestamp}) / ${MICROSECONDS_PER_DAY} / half_life, 0), ${MAX_HALVINGS}))
                ELSE 1.0 END
         * coalesce(nullif(${" + ".join(f"{name}_decay_weight * {decay} / sqrt({greatest}({name}_sum, 1))" for name, decay in decays.items())}, 0), 1)
         * max_weight * ${user_scale} END AS liking,
       CASE WHEN ${is_liked} THEN ${user_scale} * CASE WHEN is_converted THEN repeat_weight * ${own_terms["repeat"]}
                                                      ELSE interest_weight * ${own_terms["interest"]} END
            ELSE 0.0 END AS own_score,
       CASE WHEN ${is_liked} AND is_converted THEN ${own_terms["repeat"]} ELSE 0.0 END AS repeat_score
FROM (
  SELECT summed.*, fitted.*, repeat_factor, interest_factor,
         NOT is_dismissed AND (has_conversion OR ${interest_is_seen}) AS is_converted,
         coalesce(rating < like_from, rating <= 0, false) AS is_dislike
  FROM (
    SELECT *, min(age) OVER history AS idle_age, CAST(count(*) OVER history AS double precision) AS item_count,
           ${", ".join(f"CAST(sum({decay}) OVER history AS double precision) AS {name}_sum" for name, decay in decays.items())}
    FROM (
      SELECT *, CAST(${least}(dense_rank() OVER history - 1, ${MAX_RECENCY_RANK}) AS double precision) AS recency_rank,
             ${least}((${greatest}(max(${timestamp}) OVER history, coalesce(${get_parameter("origin")}, ${NO_TIME})) - ${timestamp})
                      / coalesce(${get_parameter("time_scale")}, ${PARAMETER_DEFAULTS["time_scale"]}), ${MAX_AGE}) AS age
      FROM (
        SELECT ${user}, item_key, max(occurred_at) FILTER (WHERE ${is_positive_role}) AS latest_at,
               count(*) FILTER (WHERE role = 'conversion') > 0 AS has_conversion,
               coalesce(max(occurred_at) FILTER (WHERE role = 'negative')
                        >= coalesce(max(occurred_at) FILTER (WHERE role = 'conversion'), ${undated()}), false) AS is_dismissed,
               sum(weight) FILTER (WHERE ${is_positive_role}) AS weight_sum, max(weight) FILTER (WHERE ${is_positive_role}) AS max_weight,
               CASE WHEN count(rating) > 1 THEN ${select_latest_rating("history_event")} ELSE max(rating) END AS rating
        FROM event_roles AS history_event ${"" if user_key else "JOIN user_keys USING (user_key)"}
        WHERE role <> 'ignored' ${f"AND history_event.user_key = {user_key}" if user_key else ""}
        GROUP BY ${"" if user_key else "user_id, "}history_event.user_key, item_key
      ) AS pairs WINDOW history AS (${history} ORDER BY latest_at DESC)
    ) AS ranked WINDOW history AS (${history})
  ) AS summed
  CROSS JOIN (
    SELECT ${", ".join(f"coalesce(max(value) FILTER (WHERE name = '{name}'), {'NULL' if default is None else default}) AS {name}" for name, default in parameters.items())}
    FROM build_parameters WHERE build_id = ${get_state("build_id")}
  ) AS fitted
  LEFT JOIN item_factors AS factor ON factor.build_id = ${get_state("build_id")} AND factor.item_key = summed.item_key
) AS inputs
</%def>

## The liking of a basket item, as in HistoryEncoder.encode_basket. It replaces the item's liking in the user's history.
## `history_total` is sum(abs(liking)) over select_history, or 0 without a user.
<%def name="get_basket_liking(item_key, history_total)" filter="trim">
(1 + coalesce((SELECT basket_factor FROM item_factors AS factor WHERE build_id = ${get_state("build_id")} AND factor.item_key = ${item_key}),
              ${get_parameter("basket_factor")}, 0) * (coalesce(${get_parameter("basket_offset")}, 0) + ${history_total}))
</%def>

## Writers replace a pair's rating, but concurrent ones can leave two: the later one counts.
<%def name="select_latest_rating(pair)" filter="trim">
(SELECT rating FROM event_rows AS rated WHERE ${same_pair("rated", pair)} AND rating IS NOT NULL
 ORDER BY occurred_at DESC, type_key DESC, order_id DESC LIMIT 1)
</%def>
