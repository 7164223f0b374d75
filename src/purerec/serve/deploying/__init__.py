"""What is in service: the files, the plans made from them, and how changes are taken up."""

from purerec.serve.deploying.deployment import Deployment
from purerec.serve.deploying.plans import PlanKey, Plans
from purerec.serve.deploying.reloading import Reloader
from purerec.serve.deploying.sources import RulesFile, Watched

__all__ = ["Deployment", "PlanKey", "Plans", "Reloader", "RulesFile", "Watched"]
