"""`purerec policy`."""

from purerec.cli.plan_options import CallOptions, ModelPath, OneUser, Out, PlanOptions, with_option_groups
from purerec.cli.tables import write_or_print


@with_option_groups
def policy(model: ModelPath, user: OneUser, options: PlanOptions, call: CallOptions, out: Out = None) -> None:
    """List one user's candidates, each with its probability and utility."""
    plan = options.plan(model)
    write_or_print([plan.policy(user, **call.keywords(plan.model))], out)
