"""From a policy to slates and their exact probabilities. Arrays only."""

from purerec.slates.draw import Chances, Draw, chances, draw
from purerec.slates.keys import slate_ids, user_uniforms

__all__ = ["Chances", "Draw", "chances", "draw", "slate_ids", "user_uniforms"]
