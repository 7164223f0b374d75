"""The paper's Embedding & MLP models (docs/models.md). Only training needs JAX: `fitted` does not."""
