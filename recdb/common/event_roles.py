"""The roles of event types, and the spellings that are recognised for each."""

import re
from typing import Literal, get_args

Role = Literal["conversion", "interest", "negative", "ignored"]
ROLES: tuple[Role, ...] = get_args(Role)
POSITIVE_ROLES: tuple[Role, ...] = "conversion", "interest"
DEFAULT_ROLE: Role = "interest"  # for an unrecognised name

_SPELLINGS: dict[Role, str] = {
    "conversion": """
        purchase purchases purchased buy bought order orders ordered transaction sale conversion paid payment
        ordercompleted completedorder orderplaced placedorder orderedproduct productordered productpurchased
        itempurchased checkoutcompleted ecommercepurchase completepayment booking booked rental rented rate rated rating
    """,
    "interest": """
        view views viewed pv pageview pageviewed productviewed viewedproduct productview viewproduct viewitem itemview
        itemviewed viewcontent detail detailview detailpageview visit click clicks clicked productclicked selectitem
        cart addtocart addedtocart addcart cartadd productadded productaddedtocart addtobasket addtobag basket
        wishlist addtowishlist productaddedtowishlist fav favorite favourite bookmark save saved like liked star
        follow share comment play played watch watched listen read download begincheckout checkout checkoutstarted
    """,
    "negative": """
        dismiss dismissed dislike disliked notinterested hide hidden block blocked thumbsdown thumbdown downvote
        downvoted reject rejected
    """,
    "ignored": """
        removefromcart removedfromcart removecart cartremove productremoved productremovedfromcart removefrombasket
        removefromwishlist productremovedfromwishlist unlike unfavorite unfavourite unfollow impression viewitemlist
        productlistviewed refund refunded return returned orderrefunded ordercancelled ordercanceled cancel cancelled
        canceled
    """,
}
ROLE_BY_SPELLING: dict[str, Role] = {name: role for role, names in _SPELLINGS.items() for name in names.split()}


def find_role(event_type: str) -> Role | None:
    """Return the role of a recognised name, else None. Case, spaces, underscores, hyphens and dots are ignored."""
    return ROLE_BY_SPELLING.get(re.sub(r"[ _.-]", "", event_type.lower()))
