"""From a `Design` to draws: choosing how to sample, building the PyMC model, and running NUTS."""
