"""The lengths of time that say what belongs to one visit. Each is defined here and nowhere else."""

from datetime import timedelta

# A pause this long ends a session, in a log that has no session column and in the live events alike.
SESSION_TIMEOUT = timedelta(minutes=30)
# A slate that has a context can be responded to for this long.
SESSION_OUTCOME_WINDOW = timedelta(hours=1)
# The model's features count events closer than this as one visit. It is in horizons, so that it scales with the pace
# of the shop: about seven hours of a 28-day horizon.
VISIT_GAP = 0.01
