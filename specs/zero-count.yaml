# Maximum likelihood with a count of zero. Nobody with blood type O failed, so that one
# value rules failure out. Any smoothing above 0 would prevent it.
# Data: examples/textbook/zero-count.csv
target: passed
features:
  blood: &counted {distribution: categorical, smoothing: 0}
  glasses: *counted
