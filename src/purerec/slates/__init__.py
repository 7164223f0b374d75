"""From a policy to slates and their exact probabilities. Arrays only."""

from purerec.slates.draw import Chances, Draw, chances, draw, draw_with_chances
from purerec.slates.keys import slate_id, user_uniforms
from purerec.slates.warm_up import warm_up_solver

__all__ = ["Chances", "Draw", "chances", "draw", "draw_with_chances", "slate_id", "user_uniforms", "warm_up_solver"]
