# Four measurements, each a bell curve within a species. Data: examples/iris.csv
target: species
features:
  sepal_length: gaussian
  sepal_width: gaussian
  petal_length: gaussian
  petal_width: gaussian
