"""Business rules: what they say, and which items they name."""

from purerec.recommender.rules.blocks import BUILT_IN_BLOCKS, block_named, blocks_of, rules_in_block, rules_in_listing
from purerec.recommender.rules.conditions import Where, checked_where, describe_where
from purerec.recommender.rules.controls import Boost, Pin
from purerec.recommender.rules.entries import (
    BLOCK_KEYS,
    LIST_KEYS,
    RuleChange,
    RuleEntry,
    RuleScope,
    parse_rules,
    rewritten,
    rule_entries,
    with_file_edit,
)
from purerec.recommender.rules.exposure import Exposure
from purerec.recommender.rules.matching import (
    HIDDEN,
    GroupCap,
    MatchedRules,
    match_rules,
    rules_now,
)
from purerec.recommender.rules.rules import Block, RuleId, Rules, RulesSource, SlateRules
from purerec.recommender.rules.selecting import item_column, items_in_stock, items_where
from purerec.recommender.rules.stock import read_stock

__all__ = [
    "BLOCK_KEYS",
    "BUILT_IN_BLOCKS",
    "HIDDEN",
    "LIST_KEYS",
    "Block",
    "Boost",
    "Exposure",
    "GroupCap",
    "MatchedRules",
    "Pin",
    "RuleChange",
    "RuleEntry",
    "RuleId",
    "RuleScope",
    "Rules",
    "RulesSource",
    "SlateRules",
    "Where",
    "block_named",
    "blocks_of",
    "checked_where",
    "describe_where",
    "item_column",
    "items_in_stock",
    "items_where",
    "match_rules",
    "parse_rules",
    "read_stock",
    "rewritten",
    "rule_entries",
    "rules_in_block",
    "rules_in_listing",
    "rules_now",
    "with_file_edit",
]
