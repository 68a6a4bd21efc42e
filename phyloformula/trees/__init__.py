"""Trees as flat arrays, their readers, their covariance, and the linear-time passes over them."""
