"""`brownne compare`: a study of the Brownian settings on one data set and model."""
