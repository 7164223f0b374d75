"""From a policy to slates and their exact probabilities. Arrays only."""
