"""Business rules: what they say, and which items they name."""

from purerec.recommender.rules.matching import MatchedRules, match_rules
from purerec.recommender.rules.rules import PER_USER_KEYS, Exposure, RuleId, Rules, RulesSource, SlateRules

__all__ = ["PER_USER_KEYS", "Exposure", "MatchedRules", "RuleId", "Rules", "RulesSource", "SlateRules", "match_rules"]
