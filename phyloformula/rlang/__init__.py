"""R expressions: a parser, and an evaluator with a fixed list of functions. Nothing here runs users' code."""
