"""The shapes of a feature's log-likelihood, and the kernel that adds them."""
