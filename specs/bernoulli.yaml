# Three flags with add-one smoothing: P(true | class) = (true + 1) / (rows + 2).
# A false value is evidence too. Data: examples/textbook/bernoulli.csv
target: y
features:
  x1: bernoulli
  x2: bernoulli
  x3: bernoulli
