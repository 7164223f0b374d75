"""What the arms of an experiment earned, and users on whom to try one."""
