# Maximum likelihood. No passing student has blood type B and glasses, yet the model
# gives such a student 3/5, because it judges each feature alone.
# Data: examples/textbook/unseen-combination.csv
target: result
features:
  blood: {distribution: categorical, smoothing: 0}
  glasses: {distribution: bernoulli, smoothing: 0}
