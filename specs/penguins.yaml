# Numbers and categories with gaps. Data: examples/penguins.csv
description: The species of a penguin, from its size and where it lives.
target: species
features:
  island: categorical
  bill_length_mm: gaussian    # a missing number adds nothing; the row still counts
  bill_depth_mm: gaussian
  flipper_length_mm: gaussian
  body_mass_g: gaussian
  sex: {distribution: bernoulli, values: [female, male]}
