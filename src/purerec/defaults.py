"""What the Python API and the commands share. It imports nothing heavy, so the commands start at once."""

K = 10
EXPLORE = 0.02
LIFT, HOLDOUT = 0.05, 0.1  # `power` sizes an experiment for these by default.
MODEL, LOG = "shop.purerec", "purerec-log"  # the folders of the model and of the service's log
UPKEEP = "upkeep"  # in each of those, the subfolder for the status of scheduled jobs
# A load balancer must be the one to close an idle connection, or it may send a request into a closing one. Of the usual
# ones, Cloudflare waits longest, at 900 seconds.
KEEP_ALIVE_SECONDS = 920
RETENTION_DAYS = 400  # for which events and slates are kept, counted back from the end of the served model's log
