"""`fcor()`: a covariance among the residuals of different rows."""
