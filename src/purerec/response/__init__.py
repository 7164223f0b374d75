"""Who responds to what: embeddings, candidates and calibrated probabilities."""
