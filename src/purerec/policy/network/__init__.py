"""The sampled posterior of a response with a hidden layer, compiled. `SampledPosterior` is its NumPy twin."""
