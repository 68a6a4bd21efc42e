"""From a data frame to numbers: the rows in use, and R's model matrices."""
