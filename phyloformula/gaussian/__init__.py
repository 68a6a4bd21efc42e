"""The algebra of Gaussian fields, which sampling, cross-validation and prediction share."""
