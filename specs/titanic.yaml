# All four textbook distributions on Kaggle's Titanic table, which is not included here.
target: Survived
features:
  Age: gaussian                                           # a fifth are missing, and add nothing
  Pclass: categorical                                     # 1, 2 and 3 are levels, not amounts
  Sex: {distribution: bernoulli, values: [male, female]}  # [for false, for true]
  Name: multinomial-text                                  # picks up titles such as Mrs and Master
