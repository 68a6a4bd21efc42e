"""A model's parameters, and the priors that users and defaults give them."""
