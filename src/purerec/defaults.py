"""What the Python API and the commands share. It imports nothing heavy, so the commands start at once."""

K = 10
EXPLORE = 0.02
LIFT, HOLDOUT = 0.05, 0.1  # that `power` sizes an experiment for
MODEL, LOG = "shop.purerec", "purerec-log"  # the folders of the model and of the service's log
