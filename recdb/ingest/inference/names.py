"""The usual column names of each role, in tiers. An earlier tier has priority, so `user_id` outranks `username`."""

import re
from functools import lru_cache

type Tiers = tuple[frozenset[str], ...]

_USERS = "user customer cust client reviewer visitor member viewer buyer shopper reader listener player account"
_USERS += " person profile subscriber student learner rater critic"
_ITEMS = "item product prod movie film book artist track song album game anime article video recipe business"
_ITEMS += " restaurant course joke show content listing post place hotel app beer wine"
_TYPE_SUFFIX = re.compile(r":(token|float|int|str|string)(_seq)?$|\.\$\w+")  # user_id:token and userId.$oid


def _combine(prefixes: str, suffixes: str = "") -> frozenset[str]:
    return frozenset(prefix + suffix for prefix in prefixes.split() for suffix in suffixes.split() or [""])


def _combine_ids(nouns: str) -> frozenset[str]:
    return _combine(nouns, "id no nr num number key code uuid idx") | _combine("id", nouns)


_APP_IDS = _combine_ids("app")  # Beside another item id, this is the program that recorded the event.
_ITEM_IDS = _combine_ids(_ITEMS) - _APP_IDS | {"iid"}
_ITEM_CODES = _combine("sku asin isbn stockcode upc ean gtin barcode const tconst letterboxduri")
_ITEM_CODES |= _combine("item product lineitem variant", "sku")
_ITEM_NAMES = _combine(_ITEMS + " lineitem", "title name")
_OTHER_ITEM_IDS = _combine("parentasin isbn13 isbn10 imdbid tmdbid variantid") | _APP_IDS
_HANDLES = _combine("handle urlhandle producthandle")

EMAIL: Tiers = (_combine(_USERS, "email") | _combine("email emailaddress billingemail emailbilling"),)
USER: Tiers = (
    _combine_ids(_USERS) | {"uid"},
    _combine(_USERS + " users"),
    EMAIL[0] | {"username"},
    _combine(_USERS, "name"),
    _combine("anonymousid userpseudoid distinctid fullvisitorid"),
    _combine_ids("session") | {"session"},
)
ITEM: Tiers = (_ITEM_IDS | _ITEM_CODES, _OTHER_ITEM_IDS, _combine(_ITEMS + " items products"), _ITEM_NAMES | {"title"})
EVENT_ITEM: Tiers = (*ITEM, _HANDLES)
CATALOGUE_ID: Tiers = (_ITEM_IDS, _ITEM_CODES | {"id"}, _OTHER_ITEM_IDS, _HANDLES | {"slug"})
CATALOGUE_ITEM: Tiers = (*CATALOGUE_ID, *ITEM[2:])
RATING: Tiers = (
    _combine("rating ratings stars star score overall starrating ratingvalue")
    | _combine("my your user review customer overall", "rating score stars")
    | _combine("book movie film item product", "rating"),
    _combine("prediction rate vote grade liked like thumbs preference"),
)
TIME: Tiers = (
    _combine("ratedat daterated occurredat timestamp ts unixreviewtime unixtime unixtimestamp epoch datetime tstamp")
    | _combine("rating event review", "timestamp"),
    _combine("rating review event order invoice purchase transaction watched view", "date time datetime")
    | _combine("purchased ordered viewed watched reviewed played occurred", "at on"),
    _combine("date createdat created createdon createddate datecreated dateadded"),
    _combine("time when updatedat"),
)
EVENT_TYPE: Tiers = (
    _combine("eventtype"),
    _combine("action behavior behaviour feedback interaction activity", "type") | _combine("event eventname"),
    _combine("action behavior behaviour interaction activity"),
)
ORDER: Tiers = (_combine_ids("order"), _combine_ids("invoice transaction basket receipt"), _combine("order invoice"))
ORDER += (_combine("incrementid orderincrementid"),)
TITLE: Tiers = (_ITEM_NAMES, _combine("title primarytitle"), _combine("name"))
TITLE += (_combine(_ITEMS, "description") | {"description"}, _combine(_ITEMS))
TAGS: Tiers = (_combine("tags tag"), _combine("genres genre"))
TAGS += (_combine("categories category productcategory itemcategory"), _combine("keywords labels"))
AVAILABLE: Tiers = (_combine("available isavailable availability instock isinstock active isactive enabled"),)
AVAILABLE += (_combine("published ispublished status stockstatus productonline"),)
GROUP: Tiers = (_combine_ids("group itemgroup productgroup"), _combine("parent parentproduct", "id sku asin"))
GROUP += (_HANDLES | {"parent"},)
_QUANTITIES = _combine("quantity qty quantityordered qtyordered quantityrefund")
QUANTITY: Tiers = (_QUANTITIES | _combine("order ordered item lineitem product", "quantity qty"),)
RETURNED_QUANTITY: Tiers = (
    _combine("qty quantity", "refunded returned") | _combine("refunded returned", "qty quantity"),
)
STATUS: Tiers = (
    _combine("order financial payment fulfillment fulfilment item line transaction invoice post", "status state")
    | _combine("status state"),
    _combine("is order", "cancelled canceled refunded voided") | _combine("cancelled canceled refunded voided"),
    _combine("cancelled canceled voided", "at on date"),
)
ITEM_NAME: Tiers = (_ITEM_NAMES,)
ORDER_NAME: Tiers = (_combine("name"),)
HEADLINE: Tiers = (_combine("title"),)
LINE_ID: Tiers = (_combine_ids("item") | {"letterboxduri"},)  # These may identify an order line or a diary entry.
EDITION: Tiers = (_combine("year releaseyear author artist brand"),)  # These distinguish items of the same name.
REVIEW_TEXT: Tiers = (_combine("text review body comment content") | _combine("review", "text body content"),)
# Dates of something other than the event, and numbers that are neither times nor ratings.
OTHER_DATE = re.compile("birth|dob|releas|publi|premier|launch|signup|regist|join|since|login|expir|ship|deliver|due")
OTHER_NUMBER = re.compile(r"(?i)(id|no|num|number|code|key|phone|mobile|isbn|sku|price|amount|total|size)[\W\d_]*$")
REVERSAL = re.compile(
    "(wc|order|fully|payment)?(cancell?(ed)?|void(ed)?|refund(ed)?|return(ed)?|failed|declined|trash)(by.+|(in)?full)?"
)

_KNOWN = frozenset().union(*USER, *CATALOGUE_ITEM, *RATING, *TIME, *TITLE, *TAGS, *QUANTITY, AVAILABLE[0], ORDER[0])
_ROW_LABELS = frozenset().union(*USER, {"", "id", "name", "index", "unnamed0", "indexlevel0"})
_ROW_LISTS = _combine("items lines products cart basket purchases orders events data results records rows")
_ROW_LISTS |= _combine("line order cart basket", "items lines products")


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Return `userid` for `User-ID`, `userId`, `user id`, `user.id` and `user_id:token`."""
    return re.sub(r"[\W_]+", "", _TYPE_SUFFIX.sub("", name).casefold())


@lru_cache(maxsize=4096)
def get_rank(name: str, tiers: Tiers) -> int | None:
    """Return the index of the first tier that matches `name`. A nested name also matches by its last parts."""
    *parents, leaf = map(normalise_name, _TYPE_SUFFIX.sub("", name).split("."))
    parent = parents[-1].removesuffix("s") if parents else ""
    # A field of the user, such as customer.created_at, does not describe the event.
    variants = {normalise_name(name), parent + leaf, leaf if parent not in _USERS.split() or tiers is USER else ""}
    return next((rank for rank, tier in enumerate(tiers) if not tier.isdisjoint(variants)), None)


def is_id_pair(name: str) -> bool:
    """Return whether `name` labels both ids in one column, as `UserId:ItemId` does."""
    user, _, item = name.partition(":")
    return bool(item) and get_rank(user, USER) is not None and get_rank(item, ITEM) is not None


def is_known(name: str) -> bool:
    """Return whether `name` is evidence that its row is a header."""
    return normalise_name(name) in _KNOWN or is_id_pair(name)


def is_matrix_corner(name: str) -> bool:
    """Return whether `name` can label the user column of a matrix, as `user`, `user\\item` and a blank can."""
    return "\\" in name or normalise_name(name.partition("/")[0]) in _ROW_LABELS


def is_unrelated_field(name: str, item_name: str) -> bool:
    """Return whether `name` is nested in an object other than the item's, as `context.page.title` is."""
    root = name.partition(".")[0]
    return root not in (name, item_name.partition(".")[0]) and get_rank(root, ITEM) is None and not is_row_list(root)


def is_row_list(key: str) -> bool:
    """Return whether a JSON list under `key` holds rows, such as line items, and not values, such as tags."""
    return normalise_name(key.rpartition(".")[2]) in _ROW_LISTS
