"""The blocks that exist with no rules file, and finding a block by its name."""

from dataclasses import replace

from purerec.recommender.placements import PLACEMENTS
from purerec.recommender.rules.rules import Block, Rules
from purerec.recommender.validation import suggestion
from purerec.runtime.errors import InputError

_ALL_NEW = 10**6  # A block's `min_new_items` stops at its k.

BUILT_IN_BLOCKS = {
    "for-you": Block(placement="home", title="Picked for you", rules=Rules(min_new_items=_ALL_NEW)),
    "buy-again": Block(placement="buy-again", title="Buy again"),
    "best-sellers": Block(placement="best-sellers", title="Best sellers"),
    "trending": Block(placement="trending", title="Trending now"),
    "new-in": Block(placement="new-in", title="New in"),
    "recently-viewed": Block(placement="recently-viewed", title="Recently viewed", explore=0),
    "similar": Block(placement="similar", title="Similar products"),
    "bought-together": Block(placement="basket", title="Often bought together"),
    "next": Block(placement="next", title="You may also like"),
}


def blocks_of(rules: Rules) -> dict[str, Block]:
    """Return the built-in blocks and those of the rules. One with a built-in name inherits what it does not set."""
    blocks = dict(BUILT_IN_BLOCKS)
    for name, own in rules.block.items():
        base = blocks.get(name) or Block(placement="home", title=name.replace("-", " ").replace("_", " ").capitalize())
        given = {key: value for key, value in vars(own).items() if value is not None}
        keeps_rules = own.placement is None and own.rules.min_new_items is None
        given["rules"] = base.rules.narrowed(own.rules) if keeps_rules else own.rules
        blocks[name] = replace(base, **given)
    return blocks


def block_named(rules: Rules, name: str) -> Block:
    if name not in (blocks := blocks_of(rules) if rules.block else BUILT_IN_BLOCKS):
        raise InputError(f"There is no block {name!r}.{suggestion(name, blocks)} The blocks are {', '.join(blocks)}.")
    return blocks[name]


def rules_in_block(rules: Rules, block: Block, k: int) -> Rules:
    """The rules of the shop, of the block's placement and of the block itself."""
    assert block.placement in PLACEMENTS
    combined = rules.in_placement(block.placement).narrowed(block.rules)
    # A page may ask for fewer slots than the rules were written for.
    pins = [pin for pin in combined.pin if (pin.slot or 0) <= k]
    return replace(combined, min_new_items=min(combined.min_new_items or 0, k), pin=pins)


def rules_in_listing(rules: Rules, k: int) -> Rules:
    """A sorted listing keeps all its items, so only the rules on what is for sale, the boosts and the pins hold."""
    keys = [key for rule in rules.eligibility for key in rule.keys]
    pins = [pin for pin in rules.pin if pin.beside is None and (pin.slot or 0) <= k]
    return Rules(
        **{key: getattr(rules, key) for key in keys}, include_items=rules.include_items, boost=rules.boost, pin=pins
    )
