"""Why a user is shown what they are, and what each rule costs."""

from purerec.recommender.explain.costs import rule_costs, slate_totals
from purerec.recommender.explain.explanation import Explanation
from purerec.recommender.explain.reasons import explain_batch

__all__ = ["Explanation", "explain_batch", "rule_costs", "slate_totals"]
